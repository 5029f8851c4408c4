"""Reads the Markdown tables out of a text."""

import dataclasses
import re


@dataclasses.dataclass
class Table:
    caption: str  # The last line of text above it.
    headings: list[str]
    rows: list[list[str]]


def _cells(line: str) -> list[str]:
    return [cell.strip().replace("`", "") for cell in line.strip().strip("|").split("|")]


def read_tables(text: str) -> list[Table]:
    """Leaves out a row with too few or too many cells, as the last of a run that was cut short."""
    tables = []
    for match in re.finditer(r"^(\|.*)\n\|[-|]+\n((?:\|.*\|(?:\n|\Z))*)", text, re.MULTILINE):
        caption = text[: match.start()].rstrip().rpartition("\n")[2]
        headings = _cells(match[1])
        rows = [row for row in map(_cells, match[2].splitlines()) if len(row) == len(headings)]
        tables.append(Table("" if caption.startswith("|") else caption, headings, rows))
    return tables
