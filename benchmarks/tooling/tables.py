"""Writes a result as Markdown tables."""

from collections import Counter
from collections.abc import Sequence

from tooling.results import Figure, Result, Table, format_number

_MOST_UNFOLDED_ROWS = 20


def write_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([first, "|---" * len(headings) + "|", *rest])


def _cell(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    if isinstance(figure, dict):
        median, low, high = (format_number(figure[part]) for part in ("median", "low", "high"))
        return f"{median} ({low} to {high})"
    return format_number(figure)


def _write_figures(title: str, table: Table) -> str:
    """Columns of which no row has two, such as a different peer in each row, share one that is headed "Beside"."""
    counts = Counter(column for figures in table.values() for column in figures)
    rare = {column for column, count in counts.items() if 2 * count <= len(table)}
    if len(rare) < 2 or any(len(rare & set(figures)) > 1 for figures in table.values()):
        rare = set()
    columns = [column for column in counts if column not in rare]
    lines = [[title, *columns], *([row, *map(_cell, map(figures.get, columns))] for row, figures in table.items())]
    if rare:
        lines[0].append("Beside")
        for line, figures in zip(lines[1:], table.values(), strict=True):
            line.append(next((f"{column}: {_cell(figures[column])}" for column in figures if column in rare), "-"))
    elif len(columns) > max(len(table), 3):
        # A page has more room for rows than for columns.
        lines = [list(cells) for cells in zip(*lines, strict=True)]
    text = write_table(lines[0], lines[1:])
    if len(table) > _MOST_UNFOLDED_ROWS:
        return f"<details><summary>{title}</summary>\n\n{text}\n\n</details>"
    return text


def write_result(result: Result) -> str:
    card, driver, cpu = (result.machine[part] for part in ("card", "driver", "CPU"))
    gpu = "No GPU" if card == "none" else f"{card}, driver {driver}"
    versions = ", ".join(f"{library} {version}" for library, version in result.versions.items())
    return "\n\n".join([f"*{gpu}; {cpu}; {versions}.*", *(_write_figures(*each) for each in result.tables.items())])
