"""How the Python benchmarks print their figures and their progress."""

import contextlib
import sys
import time
from collections.abc import Iterator


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    print(f"[{name}: {time.monotonic() - start:.1f} s]", file=sys.stderr, flush=True)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "short"
