"""Neither other threads nor the garbage collector ruin a capture, and the program holds no guard."""

import collections
import concurrent.futures
import contextlib
import ctypes
import random
import threading

import pytest
import torch
from memory import MIB, empty, external_stream, fill, holds
from support import ON_STAND_IN, call_driver, run_python

import tensorhold as th


def allocate_until(stop, seed):
    draw, held = random.Random(seed), collections.deque(maxlen=4)
    torch.cuda.set_device(0)  # Gives this thread the context that a call of the driver needs.
    with external_stream() as external:
        streams = [external, torch.cuda.Stream(priority=-1)]
        while not stop.is_set():
            with torch.cuda.stream(draw.choice(streams)):
                size = draw.randint(1, 8 * MIB)
                held.append(empty(size) if draw.random() < 0.8 else th.empty(size, "uint8", "gpu"))
        held.clear()


@contextlib.contextmanager
def threads_that_allocate():
    stop = threading.Event()
    with concurrent.futures.ThreadPoolExecutor() as executor:
        threads = [executor.submit(allocate_until, stop, seed) for seed in range(3)]
        try:
            yield
        finally:
            stop.set()
        for thread in threads:
            thread.result()


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_captures_stay_whole_while_other_threads_allocate(mode):
    pool, graphs, stream = torch.cuda.graph_pool_handle(), collections.deque(maxlen=2), torch.cuda.Stream()
    with threads_that_allocate(), torch.cuda.stream(stream):
        for index in range(60 if ON_STAND_IN else 400):
            empty(MIB)
            graphs.append(torch.cuda.CUDAGraph())
            graphs[-1].capture_begin(pool, capture_error_mode=mode)
            result = fill(empty(MIB), index % 256)
            graphs[-1].capture_end()
        graphs[-1].replay()
        assert holds(result, index % 256)


@contextlib.contextmanager
def native_capture(is_blocking):
    """As a C++ library would make it, on a stream of its own."""
    stream, graph, relaxed = ctypes.c_void_p(), ctypes.c_void_p(), 2
    assert call_driver("cuStreamCreate", ctypes.addressof(stream), 0 if is_blocking else 1) == 0
    assert call_driver("cuStreamBeginCapture_v2", stream.value, relaxed) == 0
    yield
    assert call_driver("cuStreamEndCapture", stream.value, ctypes.addressof(graph)) == 0
    assert call_driver("cuGraphDestroy", graph.value) == call_driver("cuStreamDestroy_v2", stream.value) == 0


def test_one_stream_may_allocate_during_a_native_capture():
    moved = th.stats()["gpu_pages_moved"]
    with native_capture(is_blocking=False):
        for size in 100, 200, 400:
            hole, _behind = empty(size * MIB), empty(8 * MIB)
            del hole
            empty((size + 50) * MIB)
    assert th.stats()["gpu_pages_moved"] > moved


@pytest.mark.parametrize("is_blocking", [False, True])
def test_several_streams_may_allocate_during_a_native_capture(is_blocking):
    with native_capture(is_blocking):
        for size in 10, 20, 40:
            with torch.cuda.stream(torch.cuda.Stream()):
                empty(size * MIB)


DROPPING = """
    import gc
    {imports}
    from memory import fill, holds

    def make(kind):
        options = dict(memory="gpu", shareable=True) if kind == "shareable" else dict(memory=kind)
        tensor = th.zeros(1 << 22, "uint8", **options)
        return tensor.__dlpack__(), th.from_dlpack(tensor.__dlpack__())

    gc.disable()
    result = torch.empty(256, dtype=torch.uint8, device="cuda")
    for byte, kind in enumerate(["pinned", "managed", "shareable", "gpu"]):
        garbage = [make(kind), torch.from_dlpack(th.zeros(1 << 22, "uint8", "pinned"))]
        garbage.append(garbage)
        del garbage
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch._C._CUDAGraph.capture_begin(graph, None, "global") if {is_hidden} else graph.capture_begin()
            assert gc.collect() > 0
            fill(result, byte)
            graph.capture_end()
        graph.replay()
        assert holds(result, byte), kind
    th.trim()
    assert [th.stats()[name] for name in ("pinned_bytes", "managed_bytes")] == [0, 0], th.stats()
"""


@pytest.mark.parametrize(
    ("imports", "is_hidden"),
    [
        ("import torch, tensorhold as th", False),
        ("import tensorhold as th, torch", False),
        ("import torch, tensorhold as th", True),
        ("import torch, tensorhold as th, tensorhold.torch; tensorhold.torch.install()", False),
    ],
)
def test_garbage_may_be_collected_during_a_capture(imports, is_hidden):
    """A hidden capture begins in PyTorch's C++, as an extension's does, so the library is not told of it."""
    run_python(DROPPING.format(imports=imports, is_hidden=is_hidden))
