"""One process for each of PyTorch's allocators, which serves a benchmark's requests by allocator_worker.py."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from report import OURS, note, phase

Reply = dict[str, Any]

# Each allocator, with its column in the results.
ALLOCATORS = {"tensorhold": OURS, "default": "PyTorch", "expandable": "PyTorch, expandable segments"}
# PyTorch reads the first if it is set, and otherwise the second.
SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

MOST_LEFT_BYTES = 64 << 20  # What may stay reserved between workloads.
START_SECONDS = 300  # Tensorhold may have to compile its shim.
STOP_SECONDS = 30


class WorkerError(Exception):
    """A request raised an exception in the worker, or the worker is gone."""


class Worker:
    """A process that runs `script` on one allocator."""

    def __init__(self, script: str, allocator: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        environment |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2", "PYTHONHASHSEED": "0"}
        if allocator == "expandable":
            environment |= dict.fromkeys(SETTINGS, "expandable_segments:True")
        command = [sys.executable, str(Path(__file__).with_name(script)), allocator]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def send(self, *request: object) -> None:
        assert self.process.stdin is not None
        # If the worker is gone, receive says so.
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\n")

    def receive(self, deadline: float) -> Reply:
        assert self.process.stdout is not None
        if not select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            self.process.terminate()
            self.wait()
            raise WorkerError("the worker did not answer in time")
        line = self.process.stdout.readline()
        if not line.endswith(b"\n"):
            raise WorkerError(f"the worker ended with status {self.wait()}")
        reply: Reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def dismiss(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def wait(self) -> int:
        try:
            return self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


class Team:
    """The workers, by allocator. A failure is printed and remembered, and leaves only that worker's reply out."""

    def __init__(self, script: str, timeout: float) -> None:
        self.script = script
        self.timeout = timeout
        self.workers: dict[str, Worker] = {}
        self.failed = False

    def fail(self, what: str, why: object) -> None:
        self.failed = True
        note(f"FAILED: {what}: {why}")

    def ask(self, allocators: list[str], *request: object, timeout: float | None = None) -> dict[str, Reply]:
        """Has the workers serve a request, all at once."""
        for allocator in allocators:
            self.workers[allocator].send(*request)
        deadline = time.monotonic() + (timeout or self.timeout)
        replies = {}
        for allocator in allocators:
            try:
                replies[allocator] = self.workers[allocator].receive(deadline)
            except WorkerError as error:
                self.fail(f"{allocator}, {' '.join(map(str, request))}", error)
        return replies

    def start(self, allocators: list[str]) -> dict[str, Reply]:
        """Starts workers, and gives up on those that fail to."""
        with phase("start " + ", ".join(allocators)):
            self.workers |= {allocator: Worker(self.script, allocator) for allocator in allocators}
            replies = self.ask(allocators, "start", timeout=START_SECONDS)
            for allocator in set(allocators) - set(replies):
                self.stop([allocator])
                del self.workers[allocator]
        return replies

    def start_all(self, title: str) -> Reply | None:
        """Starts every allocator's worker. Returns what they say of the machine, or None if `title` cannot run."""
        machine = next(iter(self.start(list(ALLOCATORS)).values()), None)
        if machine is not None and "skipped" in machine:
            note(f"{title} is skipped: {machine['skipped']}")
            return None
        return machine

    def living(self) -> list[str]:
        return [allocator for allocator, worker in self.workers.items() if worker.process.returncode is None]

    def revive(self) -> None:
        """Replaces the workers that an earlier workload ended."""
        if ended := [allocator for allocator in self.workers if allocator not in self.living()]:
            self.start(ended)

    def release(self, allocators: list[str], workload: str) -> None:
        """Has the workers drop a workload, and checks that its memory went back to the driver."""
        living = [allocator for allocator in allocators if allocator in self.living()]
        replies = self.ask(living, "release")
        # A worker that cannot even release has most likely lost its CUDA context.
        self.stop([allocator for allocator in living if allocator not in replies])
        for allocator, left in replies.items():
            if left["reserved"] > MOST_LEFT_BYTES:
                why = f"{left['requested']:,} bytes are still live, and {left['reserved']:,} reserved"
                self.fail(f"{allocator}, release {workload}", why)

    def stop(self, allocators: list[str]) -> None:
        workers = {allocator: self.workers[allocator] for allocator in allocators if allocator in self.living()}
        for worker in workers.values():
            worker.dismiss()
        for allocator, worker in workers.items():
            if status := worker.wait():
                self.fail(f"{allocator}, exit", f"the worker ended with status {status}")
