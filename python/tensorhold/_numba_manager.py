"""Numba's plugin for external memory management. Pinned and managed arrays stay Numba's own."""

import ctypes
import weakref
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv.driver import AutoFreePointer, driver

from tensorhold._core import _allocate_for_any_stream, _free_after_device, _pool_limit, stats


class MemoryManager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba names no stream, so a block is idle when it gets it, and waits for the whole device once it is freed."""

    interface_version = 1

    def initialize(self) -> None:
        # Numba sets this for its own manager. The deferred frees of pinned and managed arrays are measured against it.
        self.deallocations.memory_capacity = int(driver.cuMemGetInfo()[1])

    def memalloc(self, size: int) -> Any:
        device = self.context.device.id
        address = _allocate_for_any_stream(max(size, 1), device)
        allocations = self.allocations

        def free() -> None:
            allocations.pop(address, None)
            _free_after_device(address, device)

        # Views refer to their owner weakly, so the manager keeps it until the last of them has gone.
        owner = AutoFreePointer(weakref.proxy(self.context), ctypes.c_void_p(address), size, finalizer=free)
        allocations[address] = owner
        return owner.own()

    def get_memory_info(self) -> Any:
        device = self.context.device.id
        free, total = map(int, driver.cuMemGetInfo())
        pool, limit = stats(device), _pool_limit(device)
        room = min(free + pool["gpu_reserved_bytes"], limit) - pool["gpu_live_bytes"]
        return cuda.MemoryInfo(free=max(room, 0), total=min(total, limit))

    def get_ipc_handle(self, memory: object) -> NoReturn:
        raise NotImplementedError("Tensorhold's memory has no CUDA IPC handles: pass the array with tensorhold.share")
