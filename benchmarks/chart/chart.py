"""Draws the headline figures from the tables that the benchmarks print, or from those of docs/performance.md."""

import argparse
import sys
from pathlib import Path

from drawing import draw
from headlines import HEADLINES, find_machine, find_result
from tables import read_tables


def draw_file(source: Path, chart: Path) -> None:
    text = source.read_text(encoding="utf-8", errors="replace")
    tables = read_tables(text)
    results = []
    for headline in HEADLINES:
        if result := find_result(headline, tables):
            results.append(result)
        else:
            print(f"Not drawn, for want of a figure: {headline.title} ({headline.unit})")
    if not results:
        raise ValueError(f"{source} has no headline figure")
    chart.write_text(draw(results, find_machine(text)), encoding="utf-8")
    print(f"Drew {len(results)} of {len(HEADLINES)} headline figures from {source} into {chart}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the Markdown to read")
    parser.add_argument("chart", type=Path, help="the SVG to write")
    options = parser.parse_args()
    try:
        draw_file(options.tables, options.chart)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
