"""`--sleep-mode-backend tensorhold`. Each of vLLM's tags becomes a sleepable tag of Tensorhold's.

PyTorch's allocator stays. What vLLM allocates for a tag goes to a `MemPool` whose segments come from the pool.
"""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import torch
from vllm.device_allocator import DEFERRABLE_TAGS, alloc_conf
from vllm.device_allocator.sleep_mode_backend import SleepModeBackend

import tensorhold
from tensorhold._core import _pool_segment_calls, _zero_bytes

# vLLM fills the others again after a wake.
_KEPT_TAGS = ("weights", "runtime")

_engine_numbers = itertools.count()


def attach(worker: Any) -> None:
    """Makes one worker allocate and sleep through a back end of its own."""
    backend = Backend()

    def allocating(tag: str) -> contextlib.AbstractContextManager[None]:
        worker._sleep_mode_backend = backend  # Only now, since the worker's constructor clears it.
        return backend.allocating(tag)

    worker._maybe_get_memory_pool_context = allocating


class Backend(SleepModeBackend):  # type: ignore[misc]
    def __init__(self) -> None:
        self._prefix = f"vLLM {next(_engine_numbers)} "
        self._tags: set[str] = set()
        self._open_scopes = 0
        self._pools: list[Any] = []

    @contextlib.contextmanager
    def allocating(self, tag: str) -> Iterator[None]:
        self._drop_finished_pools()
        self._tags.add(tag)
        self._pools.append(torch.cuda.MemPool(_segment_allocator()))
        self._open_scopes += 1
        try:
            scope = tensorhold.tag(self._prefix + tag, sleepable=True)
            with _without_expandable_segments(), scope, torch.cuda.use_mem_pool(self._pools[-1]):
                yield
        finally:
            self._open_scopes -= 1
        # What was needed only for a while must be free when vLLM measures the room for its cache.
        if self._drop_finished_pools():
            tensorhold.trim()

    def suspend(self, discardable: Collection[int] = ()) -> None:
        if "weights" not in self._tags:
            raise RuntimeError(
                "this worker of vLLM has not allocated its weights through Tensorhold, so none can sleep"
            )
        self._drop_finished_pools()
        if discardable and not self._is_asleep("weights"):
            _zero_blocks(discardable)
        for tag in sorted(self._tags, key=_KEPT_TAGS.__contains__):  # Dropped ones first, which makes room for staging.
            tensorhold.sleep(self._prefix + tag, keep=tag in _KEPT_TAGS, progress=False)

    def resume(self, tags: list[str] | None = None) -> None:
        torch.cuda.empty_cache()
        for tag in sorted(self._tags):
            if tags is None or tag in tags or tag not in DEFERRABLE_TAGS:
                tensorhold.wake(self._prefix + tag, progress=False)

    def discard(self, tags: tuple[str, ...]) -> None:
        for tag in self._tags.intersection(tags):
            if not self._is_asleep(tag):
                tensorhold.sleep(self._prefix + tag, keep=False, progress=False)

    def _is_asleep(self, tag: str) -> bool:
        return tensorhold.stats()["tags"][self._prefix + tag]["asleep"]

    def _drop_finished_pools(self) -> bool:
        """Their tensors live on, and their unused segments come back. False where PyTorch would abort at that."""
        if self._open_scopes or torch.cuda.is_current_stream_capturing():
            return False
        self._pools.clear()
        torch.cuda.empty_cache()
        return True


@contextlib.contextmanager
def _without_expandable_segments() -> Iterator[None]:
    """Those would bypass a pool's allocator, and so never sleep."""
    settings = alloc_conf.current_alloc_conf()
    are_on = alloc_conf.conf_flag_enabled(settings, alloc_conf.EXPANDABLE_SEGMENTS)
    if are_on:
        alloc_conf.set_alloc_conf(alloc_conf.with_conf_flag(settings, alloc_conf.EXPANDABLE_SEGMENTS, False))
    try:
        yield
    finally:
        if are_on:
            alloc_conf.set_alloc_conf(settings)


@functools.cache
def _segment_allocator() -> Any:
    """Kept for good, since segments outlive their pool."""
    return torch._C._cuda_customAllocator(*_pool_segment_calls())


def _zero_blocks(addresses: Collection[int]) -> None:
    """Level 2 drops the parameters, but not the buffers that lie between them. Zeros take no room in a backup."""
    for segment in torch.cuda.memory_snapshot():
        for block in segment["blocks"]:
            if block["address"] in addresses and block["state"] == "active_allocated":
                with torch.cuda.device(segment["device"]):
                    _zero_bytes(block["address"], block["size"])
