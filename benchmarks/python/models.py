"""Runs Transformers and timm models on PyTorch's default allocator, on expandable segments and on Tensorhold."""

import argparse
import contextlib
import importlib.util
import json
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from report import phase, print_table, verdict

Reply = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30
PEERS = ("default", "expandable")
ALLOCATORS = (*PEERS, "tensorhold")
ON_ONE_STREAM = ("llm-generate", "llm-finetune", "moe-finetune")
ON_SEVERAL_STREAMS = ("vision-streams", "long-jobs")
WORKLOADS = (*ON_ONE_STREAM, *ON_SEVERAL_STREAMS, "pinning")
LIBRARIES = {"torch": "PyTorch", "transformers": "Transformers", "timm": "timm"}
# PyTorch reads the first if it is set, and otherwise the second.
SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

LEAST_GPU_BYTES = 64 * GIB  # The three workers hold their models and caches at once.
MOST_LEFT_BYTES = 64 * MIB  # What may stay reserved between workloads.
START_SECONDS = 300  # Tensorhold may have to compile its shim.
STOP_SECONDS = 30
PINNED_BUFFERS = 5
PINNED_BUFFER_BYTES = int(1.2 * GIB)

# The requirements.
MOST_FOOTPRINT = 1.03  # On one stream. On several, that of expandable segments.
MOST_TIME_RATIO = 1.02
MOST_PINNED_GIB = 6.1
LEAST_PINNING_SPEEDUP = 5


class WorkerError(Exception):
    """A request raised an exception in the worker, or the worker is gone."""


class Worker:
    """A process that runs model_worker.py on one allocator."""

    def __init__(self, allocator: str) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        environment |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2", "PYTHONHASHSEED": "0"}
        if allocator == "expandable":
            environment |= dict.fromkeys(SETTINGS, "expandable_segments:True")
        command = [sys.executable, str(Path(__file__).with_name("model_worker.py")), allocator]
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

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.workers: dict[str, Worker] = {}
        self.failed = False

    def fail(self, what: str, why: object) -> None:
        self.failed = True
        print(f"FAILED: {what}: {why}", file=sys.stderr, flush=True)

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
            self.workers |= {allocator: Worker(allocator) for allocator in allocators}
            replies = self.ask(allocators, "start", timeout=START_SECONDS)
            for allocator in set(allocators) - set(replies):
                self.stop([allocator])
                del self.workers[allocator]
        return replies

    def living(self) -> list[str]:
        return [allocator for allocator, worker in self.workers.items() if worker.process.returncode is None]

    def revive(self) -> None:
        """Replaces the workers that an earlier workload ended."""
        if ended := [allocator for allocator in self.workers if allocator not in self.living()]:
            self.start(ended)

    def stop(self, allocators: list[str]) -> None:
        workers = {allocator: self.workers[allocator] for allocator in allocators if allocator in self.living()}
        for worker in workers.values():
            worker.dismiss()
        for allocator, worker in workers.items():
            if status := worker.wait():
                self.fail(f"{allocator}, exit", f"the worker ended with status {status}")


def footprint(measured: Reply) -> float:
    return float(measured["reserved"] / measured["requested"])


def later_seconds(passes: list[Reply]) -> list[float]:
    return [measured["seconds"] for measured in passes[1:]]


def figures_row(allocator: str, passes: list[Reply]) -> list[str]:
    later = later_seconds(passes)
    return [
        allocator,
        f"{passes[-1]['requested'] / GIB:.2f}",
        f"{passes[-1]['reserved'] / GIB:.2f}",
        f"{footprint(passes[-1]):.3f} ({footprint(passes[0]):.3f})",
        f"{passes[0]['seconds']:.3f}",
        f"{statistics.median(later):.3f} ({min(later):.3f} to {max(later):.3f})",
    ]


def counter_rows(allocator: str, passes: list[Reply]) -> Iterator[list[str]]:
    for name in passes[0]["counters"]:
        first, *later = (measured["counters"][name] for measured in passes)
        if first or any(later):
            yield [allocator, f"`{name}`", str(first), ", ".join(map(str, later))]


def requirement_rows(workload: str, results: dict[str, list[Reply]]) -> Iterator[list[str]]:
    """Those that can be judged: a comparison needs both peers."""
    if "tensorhold" not in results:
        return
    ours = results["tensorhold"]
    ratio = footprint(ours[-1])
    if workload in ON_ONE_STREAM:
        yield ["Footprint", f"{ratio:.3f}", f"at most {MOST_FOOTPRINT}: {verdict(ratio <= MOST_FOOTPRINT)}"]
    if not all(peer in results for peer in PEERS):
        return
    if workload in ON_SEVERAL_STREAMS:
        most = footprint(results["expandable"][-1])
        yield ["Footprint", f"{ratio:.3f}", f"at most {most:.3f}, expandable segments': {verdict(ratio <= most)}"]
    quicker = min((later_seconds(results[peer]) for peer in PEERS), key=statistics.median)
    ratio = statistics.median(later_seconds(ours)) / statistics.median(quicker)
    rounds = [mine / theirs for mine, theirs in zip(later_seconds(ours), quicker, strict=True)]
    error = f" ± {statistics.stdev(rounds) / len(rounds) ** 0.5:.3f}" if len(rounds) > 1 else ""
    required = f"at most {MOST_TIME_RATIO}: {verdict(ratio <= MOST_TIME_RATIO)}"
    yield ["Run time over the quicker peer's", f"{ratio:.3f}{error}", required]


def token_rows(team: Team, results: dict[str, list[Reply]]) -> Iterator[list[str]]:
    """Compares every pass with the default allocator's first. If a peer differs, the model is not deterministic."""
    expected = results["default"][0]["tokens"] if "default" in results else []
    if not expected:
        return
    for allocator, passes in results.items():
        wrong = sum(measured["tokens"] != expected for measured in passes)
        found = f"different in {wrong} of {len(passes)} passes" if wrong else "identical"
        if wrong:
            team.fail(f"{allocator}, tokens", found)
        if allocator == "tensorhold":
            title = f"{len(expected):,} generated tokens ({len(set(expected)):,} distinct)"
            yield [title, found, f"identical to the default allocator's: {verdict(not wrong)}"]


def run_model(team: Team, workload: str, later_passes: int) -> None:
    with phase(f"{workload}, build and warm up"):
        results: dict[str, list[Reply]] = {allocator: [] for allocator in team.ask(team.living(), "prepare", workload)}
    with phase(f"{workload}, passes"):
        for index in range(1 + later_passes):
            turn = index % len(ALLOCATORS)
            for allocator in ALLOCATORS[turn:] + ALLOCATORS[:turn]:
                if allocator not in results:
                    continue
                if replies := team.ask([allocator], "measure"):
                    results[allocator].append(replies[allocator])
                else:
                    del results[allocator]

    print_table(
        [workload, "Requested, GiB", "Reserved, GiB", "Footprint (first pass)", "First pass, s", "Later passes, s"],
        [figures_row(allocator, passes) for allocator, passes in results.items()],
    )
    print_table(
        [workload, "Counter", "First pass", "Later passes"],
        [row for allocator, passes in results.items() for row in counter_rows(allocator, passes)],
    )
    print_table(
        [workload, "Tensorhold", "Required"], [*requirement_rows(workload, results), *token_rows(team, results)]
    )
    with phase(f"{workload}, release"):
        release(team, workload)


def release(team: Team, workload: str) -> None:
    replies = team.ask(team.living(), "release")
    # A worker that cannot even release has most likely lost its CUDA context.
    team.stop([allocator for allocator in team.living() if allocator not in replies])
    for allocator, left in replies.items():
        if left["reserved"] > MOST_LEFT_BYTES:
            why = f"{left['requested']:,} bytes are still live, and {left['reserved']:,} reserved"
            team.fail(f"{allocator}, release {workload}", why)


def run_pinning(team: Team) -> None:
    results: dict[str, Reply] = {}
    with phase("pinning"):
        for allocator in ("tensorhold", "default"):
            if allocator in team.living():
                results |= team.ask([allocator], "pin", PINNED_BUFFERS, PINNED_BUFFER_BYTES)
    print_table(
        [f"Pinning {PINNED_BUFFERS} buffers of {PINNED_BUFFER_BYTES / GIB:.1f} GiB", "Pinned, GiB", "Time, s"],
        [[name, f"{result['bytes'] / GIB:.3f}", f"{result['seconds']:.3f}"] for name, result in results.items()],
    )
    rows = []
    if "tensorhold" in results:
        size = results["tensorhold"]["bytes"] / GIB
        rows.append(["Pinned, GiB", f"{size:.3f}", f"at most {MOST_PINNED_GIB}: {verdict(size <= MOST_PINNED_GIB)}"])
        if "default" in results:
            speedup = results["default"]["seconds"] / results["tensorhold"]["seconds"]
            required = f"at least {LEAST_PINNING_SPEEDUP}: {verdict(speedup >= LEAST_PINNING_SPEEDUP)}"
            rows.append(["Times quicker than the default", f"{speedup:.1f}", required])
    print_table(["pinning", "Tensorhold", "Required"], rows)


def run(team: Team, workloads: list[str], later_passes: int) -> None:
    machine = next(iter(team.start(list(ALLOCATORS)).values()), None)
    if machine is None:
        return
    if "skipped" in machine:
        print(f"The model benchmark is skipped: {machine['skipped']}")
        return
    print(f"\nModels on {machine['gpu']}, with {machine['versions']}", flush=True)
    for workload in workloads:
        team.revive()
        if workload == "pinning":
            run_pinning(team)
        elif machine["gpu_bytes"] < LEAST_GPU_BYTES:
            print(f"{workload} is skipped: it needs a GPU of {LEAST_GPU_BYTES // GIB} GiB", flush=True)
        else:
            run_model(team, workload, later_passes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="NAME", help="of: %(choices)s"
    )
    parser.add_argument("--passes", type=int, default=12, help="passes after the first (default: %(default)s)")
    parser.add_argument(
        "--timeout", type=float, default=60, help="seconds for a warm-up or a pass (default: %(default)s)"
    )
    options = parser.parse_args()
    if options.passes < 1 or not options.timeout > 0:
        parser.error("--passes and --timeout must be positive")
    if missing := [name for module, name in LIBRARIES.items() if importlib.util.find_spec(module) is None]:
        print(f"The model benchmark is skipped: python3 has no {' and no '.join(missing)}")
        return 0

    team = Team(options.timeout)
    with phase("total"):
        try:
            run(team, [workload for workload in WORKLOADS if workload in options.only], options.passes)
        finally:
            team.stop(team.living())
    return int(team.failed)


if __name__ == "__main__":
    sys.exit(main())
