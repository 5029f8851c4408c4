"""Draws results as one SVG that needs no other file."""

from collections.abc import Iterator
from html import escape

from headlines import OURS, Figure, Result

_COLUMNS = 3
_MARGIN = 20
_PANEL_WIDTH = 284
_PANEL_HEIGHT = 88
_HEADING_HEIGHT = 36
_NAME_WIDTH = 156
_BAR_WIDTH = 70

# It has a background of its own, since a page's theme need not be the browser's.
_STYLE = """\
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d1d9e0 }
.heading { font-size: 15px; font-weight: 600 }
.title { font-size: 13px; font-weight: 600 }
.note { fill: #59636e }
.ours { fill: #0969da }
.peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .ours { fill: #4493f8 }
  .peer { fill: #6e7681 }
}"""


def _text(x: float, y: int, words: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<text x="{x:g}" y="{y}"{attribute}>{escape(words)}</text>'


def _bar(x: int, y: int, figure: Figure, longest: float) -> Iterator[str]:
    width = round(_BAR_WIDTH * figure.value / longest, 1) if longest else 0
    style = "ours" if figure.contender == OURS else "peer"
    yield _text(x, y + 11, figure.contender)
    yield f'<rect x="{x + _NAME_WIDTH}" y="{y}" width="{width:g}" height="13" class="{style}"/>'
    yield _text(x + _NAME_WIDTH + width + 5, y + 11, figure.text)


def _panel(x: int, y: int, result: Result) -> Iterator[str]:
    headline = result.headline
    yield _text(x, y + 13, headline.title, "title")
    yield _text(x, y + 29, f"{headline.unit}; {'more' if headline.more_is_better else 'less'} is better", "note")
    figures = [result.ours, result.best_peer] if result.best_peer else [result.ours]
    for index, figure in enumerate(figures):
        yield from _bar(x, y + 37 + 18 * index, figure, max(each.value for each in figures))


def _heading_of(result: Result) -> str:
    if result.best_peer is None:
        return "Where no peer ran"
    return "Where a peer is ahead" if result.is_peer_ahead else "Tensorhold and the best peer"


def draw(results: list[Result], machine: str | None) -> str:
    sections: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda each: (each.best_peer is None, each.is_peer_ahead)):
        sections.setdefault(_heading_of(result), []).append(result)

    shapes = []
    y = _MARGIN
    for heading, section in sections.items():
        shapes.append(_text(_MARGIN, y + 17, heading, "heading"))
        y += _HEADING_HEIGHT
        for start in range(0, len(section), _COLUMNS):
            for column, result in enumerate(section[start : start + _COLUMNS]):
                shapes += _panel(_MARGIN + column * _PANEL_WIDTH, y, result)
            y += _PANEL_HEIGHT
    where = f" on {machine}" if machine else ""
    shapes.append(
        _text(_MARGIN, y + 10, f"Measured by make bench{where}. Each pair has its own scale, from 0.", "note")
    )

    width, height = _MARGIN + _COLUMNS * _PANEL_WIDTH, y + 10 + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Tensorhold beside its peers</title>",
        f"<style>\n{_STYLE}\n</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="card"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
