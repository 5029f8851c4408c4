"""How the Python benchmarks report their figures, as lines of JSON, and their progress. README.md has the format."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence

OURS = "Tensorhold"


def report_figure(table: str, row: str, column: str, figure: float | dict[str, float]) -> None:
    print(json.dumps({"tables": {table: {row: {column: figure}}}}), flush=True)


def report_samples(table: str, row: str, column: str, samples: Sequence[float]) -> None:
    """Reports their median, with their range."""
    report_figure(table, row, column, {"median": statistics.median(samples), "low": min(samples), "high": max(samples)})


def report_version(library: str, version: str) -> None:
    """Adds to what run.py itself finds out about the machine and the libraries."""
    print(json.dumps({"versions": {library: version}}), flush=True)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    note(f"[{name}: {time.monotonic() - start:.1f} s]")
