"""Compiles the shim against the installed PyTorch, once for each version of either."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tensorhold import Error, _core

_SHIM = Path(__file__).parent / "shim"
# An editable installation leaves this file in the checkout, and puts the headers beside the extension.
_HEADERS = Path(_core.__file__).parent / "include"
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden")
_TORCH_LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so")


def cache_folder() -> Path:
    if folder := os.environ.get("TENSORHOLD_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorhold"


def _cuda_headers(torch_folder: Path) -> list[Path]:
    """The folders with the runtime's header and with `crt`, which NVIDIA's wheels keep apart."""
    roots = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    roots += [Path(site, "nvidia/cu13") for site in (str(torch_folder.parent), *sys.path)]
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parent.parent)
    roots.append(Path("/usr/local/cuda"))
    folders = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        found = next((root / "include" for root in roots if (root / "include" / header).exists()), None)
        if found is None:
            raise Error(
                f"compiling the PyTorch shim needs CUDA's {header}: run `pip install 'nvidia-cuda-crt~=13.0'`, "
                "or set CUDA_HOME to a CUDA 13 toolkit"
            )
        folders.append(found)
    return folders


def _run(command: list[str], torch_version: str) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Error(f"compiling the PyTorch shim needs a C++20 compiler: install g++, or set CXX ({error})") from None
    if result.returncode != 0:
        raise Error(
            f"the shim does not compile against PyTorch {torch_version}: use GCC 12 or later, and upgrade "
            f"Tensorhold if that PyTorch is newer.\n{shlex.join(command)}\n{result.stderr[:4000]}"
        )


def compile_shim(torch_folder: Path, torch_version: str, output: Path) -> None:
    """Leaves either a whole library at `output`, or nothing."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    system = [torch_folder / "include", *_cuda_headers(torch_folder)]
    flags = [*_FLAGS, f"-I{_HEADERS}", *(f"-isystem{folder}" for folder in system)]
    libraries = [_core._library_path(), *(str(torch_folder / "lib" / name) for name in _TORCH_LIBRARIES)]
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        objects = {source: f"{scratch}/{source.stem}.o" for source in sorted(_SHIM.glob("*.cpp"))}
        commands = [[*compiler, *flags, "-c", str(source), "-o", target] for source, target in objects.items()]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(lambda command: _run(command, torch_version), commands))
        linked = Path(scratch, output.name)
        _run([*compiler, "-shared", *objects.values(), *libraries, "-o", str(linked)], torch_version)
        linked.replace(output)


def find_shim(torch_folder: Path, torch_version: str) -> Path:
    """The cached library, compiled first if need be. Of several processes, one compiles and the others wait."""
    digest = hashlib.sha256(shlex.join(_FLAGS).encode())
    # version.py names the commit and the CUDA release that PyTorch was built from.
    for file in (torch_folder / "version.py", *sorted(_SHIM.iterdir()), *sorted(_HEADERS.glob("tensorhold/**/*.h"))):
        digest.update(file.read_bytes())
    folder = cache_folder()
    output = folder / f"torch-{torch_version}-{os.uname().machine}-{digest.hexdigest()[:16]}.so"
    if output.exists():
        return output
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                print(f"tensorhold: compiling the shim for PyTorch {torch_version}, once", file=sys.stderr)
                compile_shim(torch_folder, torch_version, output)
    except OSError as error:
        raise Error(f"cannot keep the PyTorch shim in {folder}: set TENSORHOLD_CACHE_DIR ({error})") from None
    return output
