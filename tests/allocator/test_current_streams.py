"""A copy without `stream` takes its turn on the current stream of each library that has an operand."""

import sys
import types

import pytest
import torch
from memory import fill, holds
from support import Foreign, blocked, call_driver, delay, is_busy

import tensorhold as th

CALLS = {"copy": th.copy, "copy_blocks": lambda source, destination: th.copy_blocks(source, [0], destination, [0])}
two_gpus = pytest.mark.skipif(th.device_count() < 2, reason="needs two GPUs")


def full(byte, device=0):
    with torch.cuda.device(device):
        tensor = fill(torch.empty((1, 1, 4096), dtype=torch.uint8, device="cuda"), byte)
        torch.cuda.synchronize()
    return tensor


def delay_gpu(device):
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        delay(torch.cuda.current_stream().cuda_stream, 200)


@pytest.fixture
def cupy(monkeypatch):
    """As much of CuPy as Tensorhold asks for. Its current stream is `cupy.stream`."""
    module = types.ModuleType("cupy")
    module.stream, module.ndarray = th.Stream(), Foreign
    module.cuda = types.SimpleNamespace(get_current_stream=lambda _: types.SimpleNamespace(ptr=module.stream.handle))
    for call in CALLS.values():
        call(full(0), full(0))  # Loading the kernels may wait for the GPU.
    monkeypatch.setitem(sys.modules, "cupy", module)
    yield module
    torch.cuda.synchronize()


@two_gpus
@pytest.mark.parametrize("form", [lambda x: x, th.from_dlpack, Foreign], ids=["same", "import", "protocol"])
def test_pytorch_may_overwrite_the_source_of_a_copy_to_another_gpu(form):
    source, destination = full(1), full(0, device=1)
    th.copy(full(0), destination)  # The first copy between two GPUs may wait for them.
    delay_gpu(1)
    th.copy(form(source), destination)
    fill(source, 9)
    assert holds(destination, 1)


@two_gpus
def test_pytorch_may_overwrite_the_source_of_to():
    source = full(1)
    th.from_dlpack(source).to(device=1)
    delay_gpu(1)
    result = th.from_dlpack(source).to(device=1)
    fill(source, 9)
    assert holds(torch.from_dlpack(result), 1)


@two_gpus
def test_an_earlier_export_sees_a_copy_from_another_gpu():
    source, destination = full(1), th.zeros((1, 1, 4096), "uint8", "gpu", device=1)
    view = torch.from_dlpack(destination)
    th.copy(full(0), destination)
    torch.cuda.synchronize(1)
    delay_gpu(0)
    th.copy(source, destination)
    assert holds(view, 1)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_pytorch_may_overwrite_the_source_of_a_copy_on_cupys_stream(cupy, call):
    source, destination = full(1), full(0)
    delay(cupy.stream.handle)
    call(source, cupy.ndarray(th.from_dlpack(destination)))
    fill(source, 9)
    cupy.stream.synchronize()
    assert holds(destination, 1)


@pytest.mark.parametrize("is_lent", [False, True])
def test_cupy_waits_for_a_copy_on_pytorchs_stream(cupy, is_lent):
    ours, destination, side = th.zeros((1, 1, 4096), "uint8", "gpu"), full(0), th.Stream()
    theirs = cupy.ndarray(ours)
    theirs.__dlpack__(stream=cupy.stream.handle)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(side.handle)):
        source = ours if is_lent else th.from_dlpack(theirs)
        with blocked(side):
            th.copy(source, destination)
            assert is_busy(cupy.stream)


def test_a_copy_on_pytorchs_stream_waits_for_cupys_work_on_an_export(cupy):
    ours, destination, side = th.zeros((1, 1, 4096), "uint8", "gpu"), full(0), th.Stream()
    ours.__dlpack__(stream=cupy.stream.handle)
    torch.cuda.synchronize()
    delay(cupy.stream.handle)
    assert call_driver("cuMemsetD8Async", ours.data_ptr, 1, ours.nbytes, cupy.stream.handle) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(side.handle)):
        th.copy(ours, destination)
    side.synchronize()
    assert holds(destination, 1)


def test_a_library_that_has_no_operand_does_not_wait(cupy):
    ours, destination, side = th.zeros((1, 1, 4096), "uint8", "gpu"), full(0), th.Stream()
    torch.from_dlpack(ours)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(side.handle)), blocked(side):
        th.copy(ours, destination)
        assert not is_busy(cupy.stream)


def test_a_capture_does_not_draw_in_the_other_librarys_stream(cupy):
    source, destination, graph = th.zeros((1, 1, 4096), "uint8", "gpu"), full(1), torch.cuda.CUDAGraph()
    source.__dlpack__(stream=cupy.stream.handle)
    with torch.cuda.graph(graph):
        th.copy(source, destination)
    graph.replay()
    assert holds(destination, 0)
