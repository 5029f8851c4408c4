"""What a bound is, and how a result is judged by one."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tooling.results import OURS, MissingFigureError, Result, format_number


class Verdict(NamedTuple):
    is_met: bool
    text: str


@dataclasses.dataclass(frozen=True)
class Bound:
    """Limits on the figure in `column` of each row. With `of` or `of_row`, they are multiples of another figure."""

    table: str
    rows: Sequence[str]
    at_least: float = -math.inf
    at_most: float = math.inf
    column: str = OURS
    of: Sequence[str] = ()  # The best figure of these columns, in the same row. Each must have one.
    of_row: str = ""  # The figure of that row, in the same column.
    or_plus: float = 0  # Exceeding the other figure by this much is allowed too.
    on_mean: bool = False  # The bound is on the geometric means over the rows.

    def judge(self, result: Result) -> Iterator[Verdict]:
        """A missing figure misses the bound."""
        for rows in [self.rows] if self.on_mean else [[row] for row in self.rows]:
            name = f"{self.table}: {'geometric mean' if self.on_mean else rows[0]}"
            name += "" if self.column == OURS else f": {self.column}"
            try:
                is_met, text = self._compare(result, rows)
            except MissingFigureError as error:
                is_met, text = False, str(error)
            yield Verdict(is_met, f"{name}: {text}")

    def _compare(self, result: Result, rows: Sequence[str]) -> Verdict:
        value = result.mean_of_best(self.table, rows, [self.column])
        least, most, beside = self.at_least, self.at_most, ""
        if self.of or self.of_row:
            other = result.mean_of_best(self.table, [self.of_row] if self.of_row else rows, self.of or [self.column])
            least, most = least * other, most * other
            if self.or_plus:
                most = max(most, other + self.or_plus)
            beside = f" beside {format_number(other)}"
        limits = [
            f"{words} {format_number(limit)}"
            for words, limit in (("at least", least), ("at most", most))
            if math.isfinite(limit)
        ]
        return Verdict(least <= value <= most, f"{format_number(value)}{beside}, and must be {' and '.join(limits)}")
