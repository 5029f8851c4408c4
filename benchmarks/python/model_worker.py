"""One allocator's process for models.py, which names the allocator as the argument and sets the environment.

Each line of input is a JSON list: a method of Worker, then its arguments. Each is answered by one line, a JSON object
with the method's results, or with its traceback as "error".
"""

import contextlib
import faulthandler
import gc
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch

Reply = dict[str, Any]

CPU_THREADS = 2
CORES = 4
# Counters of torch.cuda.memory_stats that show how often an allocator left its fast path.
COUNTERS = ("num_device_alloc", "num_device_free", "num_alloc_retries")


class Worker:
    def __init__(self, allocator: str) -> None:
        self.allocator = allocator
        self.run_pass: Callable[[], list[int]] | None = None
        self.pinned: list[torch.Tensor] = []

    def start(self) -> Reply:
        """Sets up the allocator and imports the models."""
        if not torch.cuda.is_available():
            return {"skipped": "PyTorch sees no GPU"}
        if self.allocator == "tensorhold":
            import tensorhold.torch

            tensorhold.torch.install()
        self._check_allocator()
        torch.set_num_threads(CPU_THREADS)
        # cuDNN's attention makes a new plan for every sequence length, which would dwarf the allocator's time.
        torch.backends.cuda.enable_cudnn_sdp(False)

        from model_workloads import VERSIONS

        # A full collection over the objects of the model libraries would take a good part of a pass.
        gc.freeze()
        # Cores differ in speed, and a process tends to stay where it began.
        cores = sorted(os.sched_getaffinity(0))[-CORES:]
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
        gpu = torch.cuda.get_device_properties()
        return {"gpu": gpu.name, "gpu_bytes": gpu.total_memory, "versions": VERSIONS}

    def prepare(self, workload: str) -> Reply:
        """Builds the model, loads its kernels by one pass, and then empties the cache and forgets the peaks."""
        from model_workloads import WORKLOADS

        torch.manual_seed(0)
        self.run_pass = WORKLOADS[workload]()
        self.measure()
        self._empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return {}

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
        self._empty_cache()
        stats = torch.cuda.memory_stats()
        return {"requested": stats["requested_bytes.all.current"], "reserved": stats["reserved_bytes.all.current"]}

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

    def _check_allocator(self) -> None:
        probe = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
        found = torch.cuda.get_allocator_backend()
        if found == "native":
            expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
            found = "expandable" if expandable else "default"
        if found != self.allocator:
            raise RuntimeError(f"the allocator is {found}, not {self.allocator}")
        stats = torch.cuda.memory_stats()
        if not probe.nbytes <= stats["requested_bytes.all.peak"] <= stats["reserved_bytes.all.peak"]:
            raise RuntimeError("memory_stats does not count the requested and the reserved bytes")
        del probe
        torch.cuda.empty_cache()

    def _counters(self) -> dict[str, int]:
        stats = torch.cuda.memory_stats()
        counters = {name: stats[name] for name in COUNTERS}
        if self.allocator == "tensorhold":
            import tensorhold

            for name, count in tensorhold.stats().items():
                # What is not a number of bytes is a count of events.
                if isinstance(count, int) and not name.endswith("_bytes"):
                    counters[name] = count
        return counters

    @staticmethod
    def _empty_cache() -> None:
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def main() -> None:
    # A crash shows where it happened, and so does a hang, which the driver ends with SIGTERM.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    worker = Worker(sys.argv[1])
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        # What libraries and compilers print must not be taken for a reply.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            try:
                reply = getattr(worker, method)(*arguments)
            except Exception:  # noqa: BLE001 - the driver reports it, and goes on
                reply = {"error": traceback.format_exc()}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
