"""One allocator's process for models.py."""

import gc
import importlib
import time
from collections.abc import Callable

import torch
from allocator_worker import AllocatorWorker, Reply, serve

CPU_THREADS = 2


class ModelWorker(AllocatorWorker):
    def __init__(self, allocator: str) -> None:
        super().__init__(allocator)
        self.run_pass: Callable[[], list[int]] | None = None
        self.pinned: list[torch.Tensor] = []

    def set_up(self) -> None:
        torch.set_num_threads(CPU_THREADS)
        # cuDNN's attention makes a new plan for every sequence length, which would dwarf the allocator's time.
        torch.backends.cuda.enable_cudnn_sdp(False)
        importlib.import_module("model_workloads")

    def prepare(self, workload: str) -> Reply:
        """Builds the model, loads its kernels by one pass, and then empties the cache and forgets the peaks."""
        from model_workloads import WORKLOADS

        torch.manual_seed(0)
        self.run_pass = WORKLOADS[workload]()
        self.measure()
        return super().release()

    def measure(self) -> Reply:
        """Times one pass. The peaks are those since prepare."""
        assert self.run_pass is not None
        gc.collect()
        torch.manual_seed(1)
        before = self._counters()
        torch.cuda.synchronize()
        start = time.perf_counter()
        tokens = self.run_pass()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        stats = torch.cuda.memory_stats()
        return {
            "seconds": seconds,
            "requested": stats["requested_bytes.all.peak"],
            "reserved": stats["reserved_bytes.all.peak"],
            "counters": {name: count - before[name] for name, count in self._counters().items()},
            "tokens": tokens,
        }

    def release(self) -> Reply:
        """Drops the workload, and tells what is left."""
        self.run_pass = None
        torch.cuda.synchronize()
        # A workspace would keep alive the whole segment that it was cut from.
        torch._C._cuda_clearCublasWorkspaces()
        return super().release()

    def pin(self, count: int, size: int) -> Reply:
        """Pins buffers and keeps them, so that the next worker does not get pages that this one has just touched."""
        before = torch.cuda.host_memory_stats()["allocated_bytes.current"]
        start = time.perf_counter()
        self.pinned = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for _ in range(count)]
        seconds = time.perf_counter() - start
        pinned = torch.cuda.host_memory_stats()["allocated_bytes.current"] - before
        if not all(buffer.is_pinned() for buffer in self.pinned):
            raise RuntimeError("a buffer is not pinned")
        if pinned < count * size:
            raise RuntimeError(f"host_memory_stats grew by {pinned} bytes for {count} buffers of {size}")
        return {"seconds": seconds, "bytes": pinned}

    def _counters(self) -> dict[str, int]:
        return {
            "num_alloc_retries": torch.cuda.memory_stats()["num_alloc_retries"],
            "gpu_pages_moved": self.pages_moved(),
        }


if __name__ == "__main__":
    serve(ModelWorker)
