"""Fills and reads tensors by copies alone, which the stand-in driver can carry out."""

import contextlib
import ctypes
import itertools
import time

import pytest
import torch
from support import call_driver

MIB = 1 << 20
GIB = 1 << 30
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))


def since(major, minor):
    """Skips a test on the releases that lack its feature."""
    return pytest.mark.skipif((major, minor) > RELEASE, reason=f"needs PyTorch {major}.{minor}")


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def pinned(size, byte):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).fill_(byte)


def fill(tensor, byte):
    """Queued on the current stream."""
    handle = torch.cuda.current_stream().cuda_stream
    assert call_driver("cuMemsetD8Async", tensor.data_ptr(), byte, tensor.nbytes, handle) == 0
    return tensor


def holds(tensor, byte):
    return bool((tensor.cpu() == byte).all())


def overlap(span, tensor):
    return span.start < tensor.data_ptr() + tensor.nbytes and tensor.data_ptr() < span.stop


def span_of(tensor):
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def stat(name):
    return torch.cuda.memory_stats()[name]


def eventually(condition):
    """The driver tells of a graph's end from a thread of its own."""
    deadline = time.monotonic() + 5
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@contextlib.contextmanager
def room_for(size):
    """Limits the pool to `size` bytes beyond what it has now."""
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size + 1) / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextlib.contextmanager
def external_stream():
    handle = ctypes.c_void_p()
    assert call_driver("cuStreamCreate", ctypes.addressof(handle), 1) == 0
    try:
        yield torch.cuda.ExternalStream(handle.value)
    finally:
        assert call_driver("cuStreamDestroy_v2", handle.value) == 0


def check_snapshot(asleep=0):
    """Compares the snapshot with the statistics, and returns it."""
    segments = torch.cuda.memory_snapshot()
    assert sum(each["total_size"] for each in segments) == torch.cuda.memory_reserved()
    assert sum(each["allocated_size"] for each in segments) == torch.cuda.memory_allocated() - asleep
    assert sum(each["active_size"] for each in segments) == stat("active_bytes.all.current") - asleep
    for each in segments:
        assert sum(block["size"] for block in each["blocks"]) == each["total_size"]
    for low, high in itertools.pairwise(segments):
        assert low["device"] < high["device"] or low["address"] + low["total_size"] <= high["address"]
    return segments


class Source:
    """A pluggable allocator written in Python, as vLLM's calls back into Python."""

    def __init__(self):
        self.live = {}
        self.is_full = False
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self._calls = (
            ctypes.CFUNCTYPE(pointer, size, ctypes.c_int, pointer)(self._allocate),
            ctypes.CFUNCTYPE(None, pointer, size, ctypes.c_int, pointer)(self._free),
        )
        self.allocator = torch._C._cuda_customAllocator(*(ctypes.cast(each, pointer).value for each in self._calls))

    def _allocate(self, size, _device, _stream):
        address = ctypes.c_uint64()
        if self.is_full or call_driver("cuMemAlloc_v2", ctypes.addressof(address), size) != 0:
            return None
        self.live[address.value] = size
        return address.value

    def _free(self, address, _size, _device, _stream):
        del self.live[address]
        call_driver("cuMemFree_v2", address)
