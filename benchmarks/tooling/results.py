"""The results of one section, as the programs print them and as the files hold them. README.md has the format."""

import dataclasses
import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

OURS = "Tensorhold"

Figure = float | dict[str, float]  # A number, or a "median" with its "low" and "high".
Table = dict[str, dict[str, Figure]]  # By row, and then by column.

# A figure is better when it is smaller, unless its table or its row says one of these.
_MORE_IS_BETTER = ("GB/s", "calls a second", "completed")


class MissingFigureError(Exception):
    """Its text names the figure."""


def value_of(figure: Figure) -> float:
    return figure["median"] if isinstance(figure, dict) else figure


def is_more_better(table: str, row: str) -> bool:
    return any(words in table or words in row for words in _MORE_IS_BETTER)


def format_number(value: float) -> str:
    """Keeps three or four digits, and all of those before the point."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.4g}" if 1 <= abs(value) < 10 else f"{value:.3g}"


def _parse_number(text: str) -> float:
    return float(f"{float(text):.6g}")


def _is_figure(figure: object) -> bool:
    if isinstance(figure, dict):
        return set(figure) == {"median", "low", "high"} and all(map(_is_figure, figure.values()))
    return isinstance(figure, int | float) and math.isfinite(figure)


@dataclasses.dataclass
class Result:
    machine: dict[str, str] = dataclasses.field(default_factory=dict)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Result":
        result = cls()
        try:
            result.add(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if not (result.tables and {"card", "driver", "CPU"} <= set(result.machine) and OURS in result.versions):
            raise ValueError(f"{path}: a result needs figures, its card, driver and CPU, and Tensorhold's version")
        return result

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    def add(self, text: str) -> None:
        """Merges a whole result or a part of one. Raises ValueError for any other text."""
        part: Any = json.loads(text, parse_float=_parse_number)
        try:
            self.machine |= part.get("machine", {})
            self.versions |= part.get("versions", {})
            for table, rows in part.get("tables", {}).items():
                for row, figures in rows.items():
                    if not all(map(_is_figure, figures.values())):
                        raise ValueError(f"{table}: {row}: {figures} holds something other than figures")
                    self.tables.setdefault(table, {}).setdefault(row, {}).update(figures)
        except (AttributeError, TypeError):
            raise ValueError("this is JSON, but no result") from None

    def get(self, table: str, row: str, column: str = OURS) -> float:
        try:
            return value_of(self.tables[table][row][column])
        except KeyError:
            raise MissingFigureError(f"{column} has no figure for {row}") from None

    def best(self, table: str, row: str, columns: Sequence[str]) -> tuple[float, str]:
        """The best figure among the columns, which must all have one, and its column."""
        figures = [(self.get(table, row, column), column) for column in columns]
        return max(figures) if is_more_better(table, row) else min(figures)

    def mean_of_best(self, table: str, rows: Sequence[str], columns: Sequence[str]) -> float:
        """The geometric mean of each row's best figure."""
        values = [self.best(table, row, columns)[0] for row in rows]
        return values[0] if len(values) == 1 else statistics.geometric_mean(values)
