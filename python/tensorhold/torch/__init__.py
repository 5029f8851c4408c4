"""Runs an unchanged PyTorch program on Tensorhold's GPU and pinned pools."""

import ctypes
import os
import threading
import warnings
from pathlib import Path

from tensorhold import Error
from tensorhold.torch._adopt import adopt
from tensorhold.torch._build import find_shim as _find_shim
from tensorhold.torch._distributed import make_group, registrable_pool
from tensorhold.torch._fit import Fit, fit
from tensorhold.torch._loading import load_file, safe_open
from tensorhold.torch._nccl import keep_off_the_pool as _keep_nccl_off_the_pool
from tensorhold.torch._pretrained import from_pretrained
from tensorhold.torch._sharing import open_shared
from tensorhold.torch._sharing import send_tickets as _send_tickets

__all__ = [
    "Fit",
    "adopt",
    "fit",
    "from_pretrained",
    "install",
    "is_installed",
    "load_file",
    "make_group",
    "open_shared",
    "registrable_pool",
    "safe_open",
]

_OLDEST = (2, 11)
_NEWEST_TESTED = (2, 16)
_OLDEST_DRIVER = 13000  # CUDA 13.0, which came with driver 580.
_MOST_PATIENCE_MS = 3_600_000
_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING")

_lock = threading.Lock()
_installed = threading.Event()


def is_installed() -> bool:
    """Whether `install` has succeeded in this process."""
    return _installed.is_set()


def install() -> None:
    """Replaces PyTorch's GPU and pinned allocators. Call it before PyTorch first uses a GPU; again, it does nothing.

    The first call on a machine compiles a small library against the installed PyTorch. It does not start CUDA, so the
    process may still fork. Raises `tensorhold.Error`, with what to do, if PyTorch is left as it was.
    """
    # Outside the lock: under the launcher, the import itself installs.
    try:
        import torch
    except ModuleNotFoundError as error:
        raise Error(f"tensorhold.torch needs PyTorch: run `pip install torch` ({error})") from None

    with _lock:
        if is_installed():
            return
        version = str(torch.__version__)
        _check_version(version, torch.version.cuda)
        _check_driver()
        if torch.cuda.is_initialized():
            raise Error(
                "tensorhold.torch.install() came after PyTorch began to use the GPU: call it first, before other "
                "imports if one of them does so, or run `python -m tensorhold.torch script.py`"
            )
        if (backend := torch.cuda.get_allocator_backend()) not in ("native", "cudaMallocAsync"):
            raise Error(f"PyTorch's allocator is already replaced by {backend!r}: use either that or Tensorhold")
        reported: set[str] = set()
        _warn_of_settings(reported)
        patience = _read_patience()

        path = _find_shim(Path(torch.__file__).parent, version)
        try:
            shim = ctypes.CDLL(str(path), os.RTLD_NOW)
        except OSError as error:
            raise Error(f"the PyTorch shim does not load: delete {path} to have it compiled again ({error})") from None
        shim.tensorholdInstall.restype = ctypes.c_char_p
        if problem := shim.tensorholdInstall(patience):
            raise Error(f"tensorhold.torch.install(): {problem.decode(errors='replace')}")
        _installed.set()
        # A program may still set the allocator's environment variables before its first use of a GPU.
        torch.cuda._lazy_call(lambda: _warn_of_settings(reported))
        # PyTorch handles these two calls without asking the shim, so they are replaced.
        torch._C._accelerator_setAllocatorSettings = lambda text: _warn_of_setting("The allocator's setting ", text)
        torch._C._cuda_changeCurrentAllocator = _refuse_other_allocator
        _follow_synchronize(shim)
        _send_tickets()
        _keep_nccl_off_the_pool()


def _follow_synchronize(shim: ctypes.CDLL) -> None:
    """Lets the pool learn from `torch.cuda.synchronize` that all memory freed before it may change streams."""
    import torch

    synchronize = torch._C._cuda_synchronize

    def fence_and_synchronize() -> None:
        shim.tensorholdBeforeSynchronize(torch._C._cuda_getDevice())
        synchronize()

    torch._C._cuda_synchronize = fence_and_synchronize


def _refuse_other_allocator(_allocator: object) -> None:
    raise Error("Tensorhold is PyTorch's allocator: use either it or another, or give the other to a MemPool")


def _check_version(version: str, cuda: str | None) -> None:
    release = tuple(map(int, version.split(".")[:2]))
    if cuda is None or release < _OLDEST:
        raise Error(
            f"tensorhold.torch needs PyTorch 2.11 or later, built for CUDA, but this is {version}: "
            "run `pip install --upgrade torch`, from an index with builds for CUDA"
        )
    if release > _NEWEST_TESTED:
        newest = ".".join(map(str, _NEWEST_TESTED))
        warnings.warn(
            f"Tensorhold is tested with PyTorch up to {newest}, and lacks whatever {version} has added to the "
            f"allocator's interface. If something fails, upgrade Tensorhold or use PyTorch {newest}.",
            stacklevel=3,
        )


def _check_driver() -> None:
    """Reading the version does not start CUDA. A machine without a driver passes, since programs use its CPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 and version.value < _OLDEST_DRIVER:
        raise Error(
            f"the NVIDIA driver supports CUDA {version.value // 1000}.{version.value % 1000 // 10}, and Tensorhold "
            "needs 13.0: upgrade to driver 580 or later"
        )


def _read_patience() -> int:
    text = os.environ.get("TENSORHOLD_PATIENCE_MS", "").strip() or "0"
    if not (text.isdecimal() and len(text) < 10 and int(text) <= _MOST_PATIENCE_MS):
        raise Error(f"TENSORHOLD_PATIENCE_MS is a whole number from 0 to {_MOST_PATIENCE_MS}, not {text!r}")
    return int(text)


def _warn_of_settings(reported: set[str]) -> None:
    for name in _SETTINGS:
        if (value := os.environ.get(name)) and name not in reported:
            reported.add(name)
            _warn_of_setting(f"{name}=", value)


def _warn_of_setting(prefix: str, value: str) -> None:
    warnings.warn(
        f"{prefix}{value!r} configures PyTorch's own allocator, and Tensorhold ignores it. For a limit, use "
        "TENSORHOLD_LIMIT or torch.cuda.set_per_process_memory_fraction.",
        stacklevel=3,
    )
