"""Finds the figures in which a peer is ahead of Tensorhold."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tooling.names import is_peer
from tooling.results import OURS, Result, format_number, is_more_better
from tooling.sections import SECTIONS
from tooling.tables import write_table

_LEAST_GAP = 0.01  # As a share of the larger figure.


class _Lead(NamedTuple):
    gap: float
    row: str
    text: str


def _find_leads(result: Result, table: str, column: str) -> Iterator[_Lead]:
    for row, figures in result.tables[table].items():
        if column in figures and (peers := list(filter(is_peer, figures))):
            ours, (best, peer) = result.get(table, row, column), result.best(table, row, peers)
            gap = best - ours if is_more_better(table, row) else ours - best
            if gap > _LEAST_GAP * (larger := max(abs(ours), abs(best))):
                yield _Lead(gap / larger, row, f"{format_number(ours)}, against {format_number(best)} for {peer}")


def write_peers_ahead(results: dict[str, Result]) -> str:
    """A Markdown table, with a line for each table of the results in which a peer leads."""
    lines = []
    for name, result in results.items():
        heading = SECTIONS[name].heading
        link = f"[{heading}](#{re.sub(r'[^a-z -]', '', heading.lower()).replace(' ', '-')})"
        for title, table in result.tables.items():
            for column in dict.fromkeys(column for figures in table.values() for column in figures):
                if column.partition(",")[0] == OURS and (leads := list(_find_leads(result, title, column))):
                    widest = max(leads)
                    share = f"{len(leads)} of {len(table)}"
                    lines.append([link, title + column.removeprefix(OURS), share, f"{widest.row}: {widest.text}"])
    return write_table(["Section", "Table", "Rows with a peer ahead", "The widest gap"], lines)
