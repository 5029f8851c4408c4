"""Times `tensorhold report` on synthetic logs of a million calls, and its pages in headless Chromium."""

import argparse
import random
import runpy
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from report import report_figure, report_version

CALLS = 1_000_000
MOST_LIVE = 20_000
ROUNDS = 5
# The title, and the counts of sizes and tags.
LOGS = (("500 sizes, 12 tags", 500, 12), ("Random sizes, 1,023 tags", CALLS, 1023))
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def log_lines(size_count: int, tag_count: int) -> Iterator[str]:
    """Allocates and frees at random, with about half of MOST_LIVE blocks live."""
    chance = random.Random(1)
    sizes = [chance.randint(1, 1 << 22) for _ in range(size_count)]
    live: list[str] = []
    yield "Thread,Time,Action,Pointer,Size,Stream,Tag\n"
    for call in range(CALLS):
        if (index := chance.randrange(MOST_LIVE)) < len(live):
            action, block = "free", live.pop(index)
        else:
            action, block = "allocate", f"{call + 1 << 22:#x},{chance.choice(sizes)},0x0,tag {index % tag_count}"
            live.append(block)
        yield f"1,10:00:{call / 1e5:09.6f},{action},{block}\n"


def measure(command: str, log: Path, browser: Any) -> dict[str, float]:
    page = log.with_suffix(".html")

    def drawn(act: Callable[[], object]) -> float:
        return timeit.timeit(lambda: (act(), browser.evaluate(NEXT_FRAME)), number=1)

    rounds = [
        (
            timeit.timeit(lambda: subprocess.check_output([command, "report", log, "-o", page]), number=1),
            drawn(lambda: browser.open(page)),
            drawn(lambda: browser.drag("#tagChart", 0.25, 0.75)),
            drawn(lambda: browser.click("#tagChart")),
        )
        for _ in range(ROUNDS)
    ]
    writing, opening, zoom, click = map(statistics.median, zip(*rounds, strict=True))
    return {
        "Writing, s": writing,
        "Page, MB": page.stat().st_size / 1e6,
        "Opening, s": opening,
        "Zoom, ms": zoom * 1e3,
        "Click, ms": click * 1e3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of the tensorhold command")
    command = parser.parse_args().command
    driver = runpy.run_path(str(Path(__file__).parents[2] / "tests/browser/browser.py"))
    with tempfile.TemporaryDirectory() as folder:
        log, browser = Path(folder, "log.csv"), driver["Browser"](Path(folder, "profile"))
        browser.resize(1400)
        for title, size_count, tag_count in LOGS:
            with log.open("w") as file:
                file.writelines(log_lines(size_count, tag_count))
            for row, value in measure(command, log, browser).items():
                report_figure("A log of a million calls", row, title, value)
        report_version("Chromium", subprocess.check_output([driver["PROGRAM"], "--version"], text=True).split()[1])
        browser.close()


if __name__ == "__main__":
    main()
