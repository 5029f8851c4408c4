"""Runs Transformers and timm models on PyTorch's default allocator, on expandable segments and on Tensorhold."""

import argparse
import importlib.util
import statistics
import sys

from report import OURS, note, phase, report_figure, report_samples
from team import ALLOCATORS, Reply, Team

GIB = 1 << 30
PEERS = ("default", "expandable")
WORKLOADS = ("llm-generate", "llm-finetune", "moe-finetune", "vision-streams", "long-jobs", "pinning")
LIBRARIES = {"torch": "PyTorch", "transformers": "Transformers", "timm": "timm"}

LEAST_GPU_BYTES = 64 * GIB  # The three workers hold their models and caches at once.
PINNED_BUFFERS = 5
PINNED_BUFFER_BYTES = int(1.2 * GIB)


def later_seconds(passes: list[Reply]) -> list[float]:
    return [measured["seconds"] for measured in passes[1:]]


def report_passes(workload: str, allocator: str, passes: list[Reply]) -> None:
    column = ALLOCATORS[allocator]
    report_figure("Footprint", workload, column, passes[-1]["reserved"] / passes[-1]["requested"])
    report_samples("Seconds for a later pass", workload, column, later_seconds(passes))
    report_figure("Seconds for the first pass, from an empty cache", workload, column, passes[0]["seconds"])
    if any(measured["counters"]["num_alloc_retries"] for measured in passes):
        note(f"{allocator} found the card full in {workload}, so its footprint is understated")
    if column == OURS:
        first, *later = (measured["counters"]["gpu_pages_moved"] for measured in passes)
        report_figure("Tensorhold's work", workload, "Peak live, GiB", passes[-1]["requested"] / GIB)
        report_figure("Tensorhold's work", workload, "Pages moved in the first pass", first)
        report_samples("Tensorhold's work", workload, "Pages moved in a later pass", later)


def report_time_ratio(workload: str, results: dict[str, list[Reply]]) -> None:
    table = "Tensorhold's time for a later pass over the quicker peer's"
    ours = later_seconds(results["tensorhold"])
    quicker = min((later_seconds(results[peer]) for peer in PEERS), key=statistics.median)
    report_figure(table, workload, "Ratio", statistics.median(ours) / statistics.median(quicker))
    rounds = [mine / theirs for mine, theirs in zip(ours, quicker, strict=True)]
    if len(rounds) > 1:
        report_figure(table, workload, "Standard error", statistics.stdev(rounds) / len(rounds) ** 0.5)


def check_tokens(team: Team, results: dict[str, list[Reply]]) -> None:
    """Compares every pass with the default allocator's first. If a peer differs, the model is not deterministic."""
    expected = results["default"][0]["tokens"]
    for allocator, passes in results.items():
        if wrong := sum(measured["tokens"] != expected for measured in passes):
            team.fail(f"{allocator}, tokens", f"different in {wrong} of {len(passes)} passes")


def run_model(team: Team, workload: str, later_passes: int) -> None:
    with phase(f"{workload}, build and warm up"):
        results: dict[str, list[Reply]] = {allocator: [] for allocator in team.ask(team.living(), "prepare", workload)}
    with phase(f"{workload}, passes"):
        order = list(ALLOCATORS)
        for index in range(1 + later_passes):
            turn = index % len(order)
            for allocator in order[turn:] + order[:turn]:
                if allocator not in results:
                    continue
                if replies := team.ask([allocator], "measure"):
                    results[allocator].append(replies[allocator])
                else:
                    del results[allocator]

    for allocator, passes in results.items():
        report_passes(workload, allocator, passes)
    if len(results) == len(ALLOCATORS):
        report_time_ratio(workload, results)
    if "default" in results:
        check_tokens(team, results)
    with phase(f"{workload}, release"):
        team.release(team.living(), workload)


def run_pinning(team: Team) -> None:
    results: dict[str, Reply] = {}
    with phase("pinning"):
        for allocator in ("tensorhold", "default"):
            if allocator in team.living():
                results |= team.ask([allocator], "pin", PINNED_BUFFERS, PINNED_BUFFER_BYTES)
    table = f"Pinning {PINNED_BUFFERS} buffers of {PINNED_BUFFER_BYTES / GIB:.1f} GiB"
    for allocator, result in results.items():
        report_figure(table, "Pinned, GiB", ALLOCATORS[allocator], result["bytes"] / GIB)
        report_figure(table, "Seconds", ALLOCATORS[allocator], result["seconds"])


def run(team: Team, workloads: list[str], later_passes: int) -> None:
    machine = team.start_all("The model benchmark")
    if machine is None:
        return
    for workload in workloads:
        team.revive()
        if workload == "pinning":
            run_pinning(team)
        elif machine["gpu_bytes"] < LEAST_GPU_BYTES:
            note(f"{workload} is skipped: it needs a GPU of {LEAST_GPU_BYTES // GIB} GiB")
        else:
            run_model(team, workload, later_passes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="NAME", help="of: %(choices)s"
    )
    parser.add_argument("--passes", type=int, default=8, help="passes after the first (default: %(default)s)")
    parser.add_argument(
        "--timeout", type=float, default=60, help="seconds for a warm-up or a pass (default: %(default)s)"
    )
    options = parser.parse_args()
    if options.passes < 1 or not options.timeout > 0:
        parser.error("--passes and --timeout must be positive")
    if missing := [name for module, name in LIBRARIES.items() if importlib.util.find_spec(module) is None]:
        note(f"The model benchmark is skipped: python3 has no {' and no '.join(missing)}")
        return 0

    team = Team("model_worker.py", options.timeout)
    with phase("total"):
        try:
            run(team, [workload for workload in WORKLOADS if workload in options.only], options.passes)
        finally:
            team.stop(team.living())
    return int(team.failed)


if __name__ == "__main__":
    sys.exit(main())
