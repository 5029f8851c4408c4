import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from memory import since
from support import ON_STAND_IN, run_python

import tensorhold as th
import tensorhold.torch
from tensorhold.torch import __main__ as launcher
from tensorhold.torch import _build

TORCH = Path(torch.__file__).parent
PROGRAM = """
import atexit, multiprocessing, os, pickle, sys
os.environ["OMP_NUM_THREADS"] = "1"
import torch, beside

def report():
    print(torch.cuda.get_allocator_backend(), torch.cuda.is_initialized(), torch.get_num_threads(), flush=True)

if __name__ == "__main__":
    report()
    os.chdir("/")
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    os.environ["PYTORCH_ALLOC_CONF"] = "max_split_size_mb:64"
    alive = torch.empty(8, device="cuda"), torch.empty(8, pin_memory=True), torch.cuda.MemPool()
    atexit.register(lambda: print(pickle.loads(pickle.dumps(report)).__name__))
    print(sys.argv[1:], torch.cuda.memory_allocated())
    sys.exit(3)
"""


@pytest.fixture
def not_installed(monkeypatch):
    monkeypatch.setattr(tensorhold.torch, "_installed", threading.Event())


@pytest.fixture
def early(monkeypatch, not_installed):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")


def test_the_launcher_runs_an_unchanged_script_and_exits_with_tensors_alive(tmp_path):
    (tmp_path / "my script.py").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "beside.py").touch()
    command = [sys.executable, "-m", "tensorhold.torch", "my script.py", "-m", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
    assert result.returncode == 3, result.stderr
    assert result.stdout.splitlines() == [*["tensorhold False 1"] * 2, "['-m', '--help'] 512", "report"]
    warning, _source = result.stderr.splitlines()
    assert "max_split_size_mb:64" in warning


def test_the_launcher_runs_a_module(monkeypatch, tmp_path, capsys):
    (tmp_path / "some_module.py").write_text("import sys; print(__name__, sys.argv[1:])")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(launcher, "arrange_install", lambda: None)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "argv", ["launcher", "-m", "some_module", "-x", "--", "y"])
    launcher.main()
    assert capsys.readouterr().out == "__main__ ['-x', '--', 'y']\n"


@pytest.mark.parametrize(("arguments", "message"), [([], "name the program"), (["absent.py"], "no script 'absent.py'")])
def test_the_launcher_refuses(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(sys, "argv", ["launcher", *arguments])
    with pytest.raises(SystemExit, match="2"):
        launcher.main()
    assert message in capsys.readouterr().err


def test_a_second_call_does_nothing():
    tensorhold.torch.install()
    assert tensorhold.torch.is_installed()


def test_a_late_call_says_what_to_do(not_installed):
    with pytest.raises(th.Error, match=r"call it first.*python -m tensorhold\.torch"):
        tensorhold.torch.install()


def test_a_late_call_is_also_seen_from_the_shim(early):
    with pytest.raises(th.Error, match="already initialised"):
        tensorhold.torch.install()


@pytest.mark.parametrize(("version", "cuda"), [("2.9.1+cu130", "13.0"), ("2.11.0+cpu", None)])
def test_an_unsupported_version_says_what_to_do(monkeypatch, early, version, cuda):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(th.Error, match=r"2\.11 or later.*pip install --upgrade torch") as caught:
        tensorhold.torch.install()
    assert version in str(caught.value)


def test_an_old_driver_is_named_and_nothing_is_changed():
    if not ON_STAND_IN:
        pytest.skip("only the stand-in driver can change its version")
    code = """
        import pytest, torch, tensorhold.torch
        with pytest.raises(tensorhold.Error, match="supports CUDA 12.8.*driver 580"):
            tensorhold.torch.install()
        assert torch.cuda.get_allocator_backend() == "native"
    """
    run_python(code, TENSORHOLD_STANDIN_VERSION="12080")


@pytest.mark.parametrize(("given", "seen"), [(None, b"0"), ("", b"0"), ("1", b"1")])
def test_nccl_registers_no_pages_in_a_capture_unless_asked_and_cuda_is_not_started(monkeypatch, given, seen):
    monkeypatch.delenv("NCCL_GRAPH_REGISTER")
    if given is not None:
        monkeypatch.setenv("NCCL_GRAPH_REGISTER", given)
    run_python(f"""
        import ctypes, support, tensorhold.torch
        tensorhold.torch.install()
        getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
        assert getenv(b"NCCL_GRAPH_REGISTER") == {seen}
        count, not_initialized = ctypes.c_int(), 3
        assert support.call_driver("cuDeviceGetCount", ctypes.addressof(count)) == not_initialized
    """)


@pytest.mark.parametrize("backend", ["nccl", pytest.param("nccl2", marks=since(2, 14))])
@pytest.mark.parametrize("prefix", ["TORCH_", ""])
def test_either_name_of_the_allocator_hook_of_nccl_is_refused_and_the_process_goes_on(monkeypatch, prefix, backend):
    name = f"{prefix}NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
    monkeypatch.setenv(name, "True")
    with pytest.raises(th.Error, match=f"^{name} registers pages that Tensorhold moves"):
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    monkeypatch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "0")
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()


def test_a_newer_version_is_tried_with_a_warning(monkeypatch, early):
    monkeypatch.setattr(torch, "__version__", "2.17.0")
    monkeypatch.setenv("CXX", "false")
    with (
        pytest.warns(UserWarning, match="tested with PyTorch up to 2.16"),
        pytest.raises(th.Error, match="does not compile"),
    ):
        tensorhold.torch.install()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", ["2.11.0", "2.14.0a0+git0123abc", "2.16.1+cu132"])
def test_a_tested_version_does_not_warn(version):
    tensorhold.torch._check_version(version, "13.0")


def test_settings_that_cannot_apply_are_not_silent(monkeypatch, early):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64")
    with pytest.warns(UserWarning, match="max_split_size_mb:64.*ignores"), pytest.raises(th.Error):
        tensorhold.torch.install()


def test_later_attempts_to_configure_or_replace_the_allocator_are_not_silent():
    with pytest.warns(UserWarning, match="max_split_size_mb:64.*ignores"):
        torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
    with pytest.raises(th.Error, match="MemPool"):
        torch.cuda.change_current_allocator(torch.cuda.memory._get_current_allocator())


@pytest.mark.parametrize("text", ["-1", "0.5", "2s", "9" * 5000])
def test_a_bad_patience_is_named(monkeypatch, early, text):
    monkeypatch.setenv("TENSORHOLD_PATIENCE_MS", text)
    with pytest.raises(th.Error, match="TENSORHOLD_PATIENCE_MS is a whole number"):
        tensorhold.torch.install()


def test_the_cached_shim_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert _build.find_shim(TORCH, str(torch.__version__)).parent == _build.cache_folder()


@pytest.mark.parametrize(("compiler", "message"), [("no-such-compiler", "install g"), ("false", "does not compile")])
def test_a_failed_build_says_what_to_do_and_leaves_nothing(monkeypatch, tmp_path, compiler, message):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("TENSORHOLD_CACHE_DIR", str(tmp_path))
    with pytest.raises(th.Error, match=message):
        _build.find_shim(TORCH, str(torch.__version__))
    assert os.listdir(tmp_path) == ["lock"]


def test_a_cache_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENSORHOLD_CACHE_DIR", str(tmp_path / "file" / "below"))
    with pytest.raises(th.Error, match="set TENSORHOLD_CACHE_DIR"):
        _build.find_shim(TORCH, str(torch.__version__))
