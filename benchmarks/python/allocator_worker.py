"""What every worker of team.py does. The team names the allocator as the argument, and sets the environment.

Each line of input is a JSON list: a method of the worker, then its arguments. Each is answered by one line, a JSON
object with the method's results, or with its traceback as "error".
"""

import contextlib
import faulthandler
import gc
import json
import os
import signal
import sys
import traceback
from typing import Any

import torch

Reply = dict[str, Any]

CORES = 4


class AllocatorWorker:
    def __init__(self, allocator: str) -> None:
        self.allocator = allocator

    def start(self) -> Reply:
        """Sets up the allocator."""
        if not torch.cuda.is_available():
            return {"skipped": "PyTorch sees no GPU"}
        if self.allocator == "tensorhold":
            import tensorhold.torch

            tensorhold.torch.install()
        self._check_allocator()
        self.set_up()
        # A full collection over the objects of the libraries would take a good part of a pass.
        gc.freeze()
        # Cores differ in speed, and a process tends to stay where it began.
        cores = sorted(os.sched_getaffinity(0))[-CORES:]
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
        return {"gpu_bytes": torch.cuda.mem_get_info()[1]}

    def set_up(self) -> None:
        """What a benchmark does once, with its allocator in place."""

    def release(self) -> Reply:
        """Empties the cache, forgets the peaks, and tells what is left."""
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        stats = torch.cuda.memory_stats()
        return {"requested": stats["requested_bytes.all.current"], "reserved": stats["reserved_bytes.all.current"]}

    def pages_moved(self) -> int:
        """Since the process began. PyTorch's own allocators move none."""
        if self.allocator != "tensorhold":
            return 0
        import tensorhold

        return tensorhold.stats()["gpu_pages_moved"]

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


def serve(kind: type[AllocatorWorker]) -> None:
    # A crash shows where it happened, and so does a hang, which the team ends with SIGTERM.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    worker = kind(sys.argv[1])
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        # What libraries and compilers print must not be taken for a reply.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            try:
                reply = getattr(worker, method)(*arguments)
            except Exception:  # noqa: BLE001 - the team reports it, and goes on
                reply = {"error": traceback.format_exc()}
            print(json.dumps(reply), file=replies, flush=True)
