"""Captures of libraries other than PyTorch, while the pool looks at the whole device for another thread."""

import concurrent.futures
import ctypes
import types

import pytest
from support import call_driver

import tensorhold as th
from tensorhold._captures import _guard_bindings
from tensorhold._core import _CaptureGuard

THREAD_LOCAL = 1
PER_THREAD_STREAM = 2


def reuse_what_another_library_had():
    """Memory that was exported is reused only behind an event for the whole device."""
    stream = th.Stream()

    def work():
        for size in range(1, 9):
            th.empty(size << 22, "uint8", "gpu", stream=stream).__dlpack__(stream=stream.handle)

    with concurrent.futures.ThreadPoolExecutor() as executor:
        executor.submit(work).result()


def test_calls_with_the_signatures_of_nvidias_bindings_are_guarded(driver):
    graph, bindings = ctypes.c_void_p(), types.ModuleType("bindings")
    th.Stream().synchronize()  # Gives this thread the context that a call of the driver needs.
    bindings.cuStreamBeginCapture = lambda handle, mode: call_driver("cuStreamBeginCapture_v2", handle, mode)
    bindings.cuStreamBeginCaptureToGraph = None
    bindings.cuStreamEndCapture = lambda handle: call_driver("cuStreamEndCapture", handle, ctypes.addressof(graph))
    _guard_bindings("cu", "handle", bindings)
    foreign = ctypes.c_void_p()
    assert call_driver("cuStreamCreate", ctypes.addressof(foreign), 1) == 0
    assert bindings.cuStreamBeginCapture(foreign.value, THREAD_LOCAL) == 0
    reuse_what_another_library_had()
    assert bindings.cuStreamEndCapture(handle=foreign.value) == 0
    assert call_driver("cuGraphDestroy", graph.value) == call_driver("cuStreamDestroy_v2", foreign.value) == 0


def test_a_thread_without_a_context_may_guard_its_own_stream(driver):
    def begin():
        with _CaptureGuard(PER_THREAD_STREAM):
            return "begun"

    with concurrent.futures.ThreadPoolExecutor() as executor:
        assert executor.submit(begin).result() == "begun"


def test_a_capture_of_nvidias_bindings_stays_whole(real_gpu):
    runtime = pytest.importorskip("cuda.bindings.runtime", reason="needs cuda-bindings")
    _, stream = runtime.cudaStreamCreateWithFlags(runtime.cudaStreamNonBlocking)
    assert runtime.cudaStreamBeginCapture(stream, runtime.cudaStreamCaptureMode(THREAD_LOCAL)) == (0,)
    reuse_what_another_library_had()
    status, graph = runtime.cudaStreamEndCapture(stream=stream)
    assert status == 0
    assert runtime.cudaGraphDestroy(graph) == runtime.cudaStreamDestroy(stream) == (0,)


def test_a_capture_of_cupy_stays_whole(cupy):
    stream, result = cupy.cuda.Stream(non_blocking=True), cupy.empty(256, "uint8")
    stream.begin_capture()
    reuse_what_another_library_had()
    result.data.memset_async(7, result.nbytes, stream)
    stream.end_capture().launch(stream)
    stream.synchronize()
    assert (result.get() == 7).all()
