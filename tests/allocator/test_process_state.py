"""What PyTorch keeps for the whole process stays awake, though it is first needed under a sleepable tag."""

import contextlib
import ctypes
import gc
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from memory import MIB, RELEASE, empty, since
from support import run_python

import tensorhold as th


@pytest.fixture
def name(request):
    return request.node.name


@pytest.fixture(autouse=True)
def _without_workspaces():
    gc.collect()  # A graph that is still alive would have made the generator's state already.
    torch._C._cuda_clearCublasWorkspaces()
    yield
    torch._C._cuda_clearCublasWorkspaces()


@contextlib.contextmanager
def allocating_outside(name):
    """Opens a sleepable tag. The block must allocate lasting memory, of which the tag must get none."""
    before = torch.cuda.memory_allocated()
    with th.tag(name, sleepable=True):
        yield
        assert torch.cuda.memory_allocated() > before
        weights = empty(MIB)
    assert th.stats()["tags"][name]["gpu"]["live_bytes"] == weights.nbytes
    assert th.sleep(name) >= weights.nbytes
    th.wake(name)


def test_the_workspace_of_each_stream_gets_no_tag(name):
    for stream in torch.cuda.current_stream(), torch.cuda.Stream():
        with allocating_outside(name), torch.cuda.stream(stream):
            torch.cuda.current_blas_handle()


def test_cublaslts_workspace_gets_no_tag(name):
    # No Python function asks for this workspace without launching a kernel.
    get_workspace = ctypes.CDLL("libtorch_cuda.so")["_ZN2at4cuda22getCUDABlasLtWorkspaceEv"]
    with allocating_outside(name):
        get_workspace()


@since(2, 15)
def test_the_workspace_of_one_operation_gets_the_tag_and_a_lasting_one_does_not():
    code = """
        import ctypes, torch, tensorhold as th, tensorhold.torch
        tensorhold.torch.install()
        torch.cuda.init()

        class DataPtr(ctypes.Structure):
            _fields_ = [("room", ctypes.c_void_p * 8)]

        library = ctypes.CDLL("libtorch_cuda.so")
        for_one_operation = library["_ZN2at4cuda25allocateCUDABlasWorkspaceEm"]
        for_one_operation.restype, for_one_operation.argtypes = DataPtr, [ctypes.c_size_t]
        with th.tag("model", sleepable=True):
            for_one_operation(4096)
            library["_ZN2at4cuda22getCUDABlasLtWorkspaceEv"]()
        assert th.stats()["tags"]["model"]["gpu"]["live_bytes"] == 4096 < torch.cuda.memory_allocated()
    """
    run_python(code, TORCH_CUBLAS_WORKSPACE_CACHE="0")


def test_raw_memory_that_a_program_asks_for_gets_the_tag(name):
    with th.tag(name, sleepable=True):
        address = torch.cuda.caching_allocator_alloc(MIB)
    assert th.stats()["tags"][name]["gpu"]["live_bytes"] == MIB
    torch.cuda.caching_allocator_delete(address)


def test_the_workspace_of_another_thread_gets_no_tag(name):
    def multiply():
        with allocating_outside(name):
            torch.cuda.synchronize()  # Gives the thread its context.
            torch.cuda.current_blas_handle()

    with ThreadPoolExecutor() as threads:
        threads.submit(multiply).result()


def test_a_tag_that_cannot_sleep_counts_the_workspace(name):
    before = torch.cuda.memory_allocated()
    with th.tag(name):
        torch.cuda.current_blas_handle()
    assert th.stats()["tags"][name]["gpu"]["live_bytes"] == torch.cuda.memory_allocated() - before > 0


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_workspace_from_a_capture_gets_no_tag(name):
    torch.cuda.current_blas_handle()  # cuBLAS cannot make a handle during a capture.
    with allocating_outside(name), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch.cuda.current_blas_handle()
    del graph


@pytest.mark.skipif(RELEASE >= (2, 12), reason="registering a generator allocates nothing")
def test_a_generators_state_for_graphs_gets_no_tag(name):
    graph = torch.cuda.CUDAGraph()
    with allocating_outside(name):
        graph.register_generator_state(torch.Generator("cuda"))


def test_the_state_for_a_graphs_random_numbers_gets_no_tag(name):
    noise, graph = torch.empty(8, device="cuda"), torch.cuda.CUDAGraph()
    with allocating_outside(name), torch.cuda.graph(graph):
        noise.uniform_()
    graph.replay()


def test_cudnns_dropout_state_gets_no_tag(name):
    with allocating_outside(name):
        state = torch._cudnn_init_dropout_state(0.5, True, 1, dtype=torch.uint8, device="cuda")
    del state


@pytest.mark.parametrize("unified", ["0", "1"])
def test_other_models_and_their_graphs_run_during_the_sleep(kernels, unified):
    code = """
        import torch, tensorhold as th, tensorhold.torch
        tensorhold.torch.install()
        half = {"device": "cuda", "dtype": torch.half}
        other, batch = torch.nn.Linear(4096, 64, **half), torch.randn(16, 4096, **half)
        recurrent, steps = torch.nn.LSTM(8, 8, 2, dropout=0.5).cuda(), torch.ones(4, 2, 8, device="cuda")
        wide, side = torch.ones(64, 65536, device="cuda"), torch.cuda.Stream()
        with th.tag("model", sleepable=True):
            model = torch.nn.Linear(1024, 1024, **half)
            for stream in torch.cuda.current_stream(), side:
                torch.cuda.synchronize()
                with torch.cuda.stream(stream):
                    (model(torch.ones(8, 1024, **half)) @ model.weight).sum().backward()
            torch.nn.LSTM(8, 8, 2, dropout=0.5).cuda()(steps)
            with torch.cuda.graph(first := torch.cuda.CUDAGraph()):
                pass
        with torch.no_grad():
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
                output, square, noise = other(batch), wide @ wide.T, torch.rand(1000, device="cuda")
            assert th.sleep("model", keep=False) >= model.weight.nbytes
            graph.replay()
            torch.testing.assert_close(output, other(batch))
        assert (square == 65536).all() and (wide @ wide.T == 65536).all() and 0.4 < noise.mean() < 0.6
        assert recurrent(steps)[0].isfinite().all()
    """
    run_python(code, TORCH_CUBLASLT_UNIFIED_WORKSPACE=unified)


# Stands for a PyTorch whose function for the handle of cuBLAS has the mangled name HANDLE.
OTHER_TORCH = """
extern "C" {
bool HANDLE(bool (*allocate)()) { return allocate(); }
void _ZN2at4cuda22getCUDABlasLtWorkspaceEv() {}
void _ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode() {}
void _ZN2at4cuda9CUDAGraph24register_generator_stateERKNS_9GeneratorE() {}
void _ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_6DeviceEES1_\
IbE() {}
}
"""
PROBE = """
#include "processState.cpp"
#include <cstdio>
extern "C" bool HANDLE(bool (*)());
int main() try {
    using tensorhold::shim::isAllocatingProcessState;
    std::printf("inside %d, outside %d", HANDLE(&isAllocatingProcessState), isAllocatingProcessState());
} catch (std::exception const& error) { std::puts(error.what()); }
"""


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [("b", "inside 1, outside 0"), ("i", " or _ZN2at4cuda24getCurrentCUDABlasHandleEv. Without it")],
    ids=["newer", "unknown"],
)
def test_another_pytorchs_function_is_found_or_named_as_missing(tmp_path, parameters, wanted):
    shim, headers = Path(th.__file__).parent / "torch/shim", Path(th._core.__file__).parent / "include"
    handle = f"-DHANDLE=_ZN2at4cuda24getCurrentCUDABlasHandleE{parameters}"
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), "-std=c++20", handle, f"-I{shim}", f"-I{headers}"]
    library, probe = tmp_path / "libtorch_cuda.so", tmp_path / "probe"
    for source, flags in (
        (OTHER_TORCH, ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]),
        (PROBE, [f"-L{tmp_path}", "-ltorch_cuda", "-ldl", "-o", probe]),
    ):
        subprocess.run([*compiler, "-xc++", "-", *flags], input=source, text=True, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "LD_PRELOAD": ""}
    assert wanted in subprocess.check_output([probe], env=environment, text=True)
