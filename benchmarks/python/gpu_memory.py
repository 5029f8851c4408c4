"""GPU memory by the driver's count, which sees every allocator, and other processes too."""

import contextlib
import dataclasses
import gc
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorhold as th

_SECONDS_BETWEEN_SAMPLES = 0.001


@dataclasses.dataclass(frozen=True)
class Usage:
    """Bytes in use on the GPU."""

    total: int
    outside_torch: int  # The part that PyTorch's allocator has not reserved.


def read_usage(torch: Any) -> Usage:
    # PyTorch's count is read on both sides, so that a block that comes or goes meanwhile is not taken for another's.
    reserved = torch.cuda.memory_reserved()
    available, capacity = torch.cuda.mem_get_info()
    reserved = max(reserved, torch.cuda.memory_reserved())
    return Usage(capacity - available, capacity - available - reserved)


def release_unused(torch: Any) -> Usage:
    """Gives the caches of PyTorch and of Tensorhold back to the driver, and returns what is still in use."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    if th.stats()["gpu_reserved_bytes"]:
        th.trim()
    return read_usage(torch)


@contextlib.contextmanager
def cap_memory(torch: Any, baseline: Usage, most_bytes: int) -> Iterator[Usage]:
    """Fills the card, so that no allocator can go beyond `most_bytes` above the baseline.

    Yields the baseline with the filling added.
    """
    torch.cuda.empty_cache()
    before = read_usage(torch)
    room = most_bytes - (before.total - baseline.total)
    if room < 0:
        raise RuntimeError(f"the GPU memory in use is {-room:,} bytes above the cap already")
    filling = torch.empty(torch.cuda.mem_get_info()[0] - room, dtype=torch.uint8, device="cuda")
    after = read_usage(torch)
    try:
        yield Usage(
            baseline.total + after.total - before.total,
            baseline.outside_torch + after.outside_torch - before.outside_torch,
        )
    finally:
        del filling
        torch.cuda.empty_cache()


@dataclasses.dataclass
class Peak:
    """The most by which each field of `Usage` has exceeded a baseline."""

    total: int = 0
    outside_torch: int = 0


@contextlib.contextmanager
def watch_peak(torch: Any, baseline: Usage) -> Iterator[Peak]:
    """Samples on a thread, until the block's GPU work is done. That slows the work, so do not time it as well."""
    peak, is_done = Peak(), threading.Event()

    def take_sample() -> None:
        usage = read_usage(torch)
        peak.total = max(peak.total, usage.total - baseline.total)
        peak.outside_torch = max(peak.outside_torch, usage.outside_torch - baseline.outside_torch)

    def keep_sampling() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_SAMPLES):
            take_sample()

    with ThreadPoolExecutor(1) as executor:
        sampling = executor.submit(keep_sampling)
        try:
            yield peak
            torch.cuda.synchronize()
        finally:
            is_done.set()
        sampling.result()
    take_sample()
