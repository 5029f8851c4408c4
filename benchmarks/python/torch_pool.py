"""Times allocation through PyTorch, on its default allocator, on expandable segments and on Tensorhold."""

import argparse
import importlib.util
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from report import OURS, note, phase, report_figure
from team import ALLOCATORS, Reply, Team

MIB, GIB = 1 << 20, 1 << 30
TRACES = sorted((Path(__file__).parents[2] / "traces").glob("*.csv.gz"))
TRACE_PASSES = 10
SERVING_STREAMS = {"One stream": 1, "Four streams": 4}
STEP_PASSES = 30
SETTLING_PASSES = 10
LIMITED_PASSES = 12
LIMIT_OVER_PEAK = 1.05
BLOCK_COUNTS = (1_500, 15_000)
LEAST_GPU_BYTES = 72 * GIB  # The default allocator reserves 68 GiB for the larger count.


def take_turns(
    team: Team, *request: object, allocators: tuple[str, ...] = (*ALLOCATORS,)
) -> Iterator[tuple[str, Reply]]:
    """Gives each allocator's column and reply. Each works alone, from an empty cache, and leaves its cache empty."""
    team.revive()
    for allocator in allocators:
        if allocator in team.living():
            with phase(f"{allocator}, {' '.join(Path(str(word)).name for word in request)}"):
                replies = team.ask([allocator], *request)
                if allocator in replies:
                    yield ALLOCATORS[allocator], replies[allocator]
                team.release([allocator], str(request[0]))


def run_traces(team: Team, options: argparse.Namespace) -> None:
    for trace in TRACES:
        row = trace.name.removesuffix(".csv.gz")
        for column, reply in take_turns(team, "replay", str(options.replayer.absolute()), str(trace), TRACE_PASSES):
            report_figure("Nanoseconds a call in a later pass", row, column, statistics.median(reply["ns"][1:]))
            report_figure("Footprint in the first pass", row, column, reply["footprints"][0])
            report_figure(f"Footprint after {TRACE_PASSES} passes", row, column, reply["footprints"][-1])


def run_serving(team: Team, options: argparse.Namespace) -> None:
    for row, streams in SERVING_STREAMS.items():
        replies = take_turns(team, "serve_requests", streams, options.seconds, allocators=("tensorhold", "expandable"))
        for column, reply in replies:
            report_figure("Serving: median of an allocation, µs", row, column, reply["median"] * 1e6)
            report_figure("Serving: 99.9th percentile of an allocation, µs", row, column, reply["tail"] * 1e6)
            report_figure("Serving: steps completed", row, column, reply["steps"])
            report_figure("Serving: peak reserved, MiB", row, column, reply["reserved"] / MIB)


def run_step(team: Team, _: argparse.Namespace) -> None:
    table = "A repeated step of large blocks"
    moved: list[int] = []
    for column, reply in take_turns(team, "repeat_step", STEP_PASSES):
        seconds = statistics.mean(reply["seconds"][SETTLING_PASSES:])
        report_figure(table, f"Microseconds a call after pass {SETTLING_PASSES}", column, seconds * 1e6)
        report_figure(table, "Footprint", column, reply["footprint"])
        if column == OURS:
            moved = reply["moved"]
    for column, reply in take_turns(team, "repeat_step", LIMITED_PASSES, LIMIT_OVER_PEAK):
        table = f"That step under a limit of {LIMIT_OVER_PEAK} times its peak"
        report_figure(table, f"Passes completed of {LIMITED_PASSES}", column, len(reply["seconds"]))
        if len(reply["seconds"]) == LIMITED_PASSES:
            report_figure(table, "Microseconds a call in the last pass", column, reply["seconds"][-1] * 1e6)
            report_figure(table, "Footprint", column, reply["footprint"])
    if moved:
        table = "Pages moved in that step, without a limit"
        for number, count in enumerate(moved[:SETTLING_PASSES], 1):
            report_figure(table, f"Pass {number}", OURS, count)
        report_figure(table, f"Passes {SETTLING_PASSES + 1} to {STEP_PASSES}", OURS, sum(moved[SETTLING_PASSES:]))


def run_misses(team: Team, _: argparse.Namespace) -> None:
    for count in BLOCK_COUNTS:
        for column, reply in take_turns(team, "miss_holes", count):
            table = "Microseconds for a block that fits no hole"
            report_figure(table, f"{count:,} blocks", column, reply["seconds"] * 1e6)


WORKLOADS = {"traces": run_traces, "serving": run_serving, "step": run_step, "misses": run_misses}


def run(team: Team, options: argparse.Namespace) -> None:
    machine = team.start_all("The benchmark through PyTorch")
    if machine is None:
        return
    for name in options.only:
        if name == "misses" and machine["gpu_bytes"] < LEAST_GPU_BYTES:
            note(f"{name} is skipped: it needs a GPU of {LEAST_GPU_BYTES // GIB} GiB")
        else:
            WORKLOADS[name](team, options)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the workloads to run")
    parser.add_argument(
        "--replayer", type=Path, default="build/bench/benchmarks/torchReplay.so", help="the library that replays traces"
    )
    parser.add_argument("--seconds", type=float, default=4, help="of each serving loop")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one allocator on one workload")
    options = parser.parse_args()
    if not 0 < options.seconds < options.timeout:
        parser.error("--seconds must be positive, and less than --timeout")
    if importlib.util.find_spec("torch") is None:
        note("The benchmark through PyTorch is skipped: python3 has no PyTorch")
        return 0

    team = Team("torch_pool_worker.py", options.timeout)
    try:
        run(team, options)
    finally:
        team.stop(team.living())
    return int(team.failed)


if __name__ == "__main__":
    sys.exit(main())
