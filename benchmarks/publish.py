"""Writes the tables of docs/reference/performance.md, the README's figures and the chart from benchmarks/results."""

import argparse
import re
import sys
from pathlib import Path

from tooling.ahead import write_peers_ahead
from tooling.drawing import draw
from tooling.headlines import find_panels, write_sentences
from tooling.results import Result
from tooling.sections import SECTIONS
from tooling.tables import write_result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks/results"


def read_results(paths: list[Path]) -> dict[str, Result]:
    for path in paths:
        if path.stem not in SECTIONS:
            raise ValueError(f"{path} is named after no section: they are {', '.join(SECTIONS)}")
    return {path.stem: Result.read(path) for path in paths}


def fill_markers(path: Path, parts: dict[str, str]) -> str:
    """The page, with each part in place of what stands between its two markers."""
    page = path.read_text(encoding="utf-8")
    for name, part in parts.items():
        begin, end = f"<!-- generated: {name} -->", f"<!-- end of {name} -->"
        places = list(re.finditer(f"{re.escape(begin)}.*?{re.escape(end)}", page, re.DOTALL))
        if len(places) != 1:
            raise ValueError(f"{path} must have {begin} and then {end}, once")
        page = f"{page[: places[0].start()]}{begin}\n\n{part}\n\n{end}{page[places[0].end() :]}"
    return page


def write_pages(found: dict[str, Result]) -> dict[Path, str]:
    results = {name: found[name] for name in SECTIONS if name in found}
    tables = {name: write_result(results[name]) if name in results else "*Not measured.*" for name in SECTIONS}
    panels = find_panels(results)
    sentences = {"gains": write_sentences(panels, of_gains=True), "headlines": write_sentences(panels, of_gains=False)}
    manual, readme = ROOT / "docs/reference/performance.md", ROOT / "README.md"
    return {
        manual: fill_markers(manual, tables | {"peers ahead": write_peers_ahead(results)}),
        readme: fill_markers(readme, sentences),
        ROOT / "docs/images/figures.svg": draw(panels),
    }


def publish(new_files: list[Path], only_checks: bool) -> None:
    """Changes nothing unless every file can be read."""
    new = read_results(new_files)
    pages = write_pages(read_results([path for path in RESULTS.glob("*.json") if path.stem not in new]) | new)
    if only_checks:
        if stale := [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]:
            raise ValueError(f"the results disagree with {' and '.join(stale)}: run python3 benchmarks/publish.py")
        return
    for name, result in new.items():
        result.write(RESULTS / f"{name}.json")
    for path, text in pages.items():
        path.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="new results from run.py, which replace their sections'")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page would change")
    options = parser.parse_args()
    try:
        publish(options.files, options.check)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
