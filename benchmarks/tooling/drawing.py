"""Draws the headline figures as one SVG that needs no other file."""

from collections.abc import Iterator
from html import escape

from tooling.headlines import Bar, Panel
from tooling.results import OURS, format_number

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


def _bar(x: int, y: int, bar: Bar, longest: float) -> Iterator[str]:
    width = round(_BAR_WIDTH * bar.value / longest, 1) if longest else 0
    yield _text(x, y + 11, bar.name.removesuffix(" segments"))
    style = "ours" if bar.name == OURS else "peer"
    yield f'<rect x="{x + _NAME_WIDTH}" y="{y}" width="{width:g}" height="13" class="{style}"/>'
    yield _text(x + _NAME_WIDTH + width + 5, y + 11, format_number(bar.value))


def _panel(x: int, y: int, panel: Panel) -> Iterator[str]:
    headline = panel.headline
    yield _text(x, y + 13, headline.title, "title")
    better = "more" if headline.is_more_better else "less"
    yield _text(x, y + 29, f"{headline.unit}; {better} is better; {panel.card}", "note")
    for index, bar in enumerate((panel.ours, panel.best_peer)):
        yield from _bar(x, y + 37 + 18 * index, bar, max(panel.ours.value, panel.best_peer.value))


def draw(panels: list[Panel]) -> str:
    sections: dict[str, list[Panel]] = {}
    for panel in sorted(panels, key=lambda each: each.is_peer_ahead):
        heading = "Where a peer is ahead" if panel.is_peer_ahead else "Tensorhold and the best peer"
        sections.setdefault(heading, []).append(panel)

    shapes = []
    y = _MARGIN
    for heading, section in sections.items():
        shapes.append(_text(_MARGIN, y + 17, heading, "heading"))
        y += _HEADING_HEIGHT
        for start in range(0, len(section), _COLUMNS):
            for column, panel in enumerate(section[start : start + _COLUMNS]):
                shapes += _panel(_MARGIN + column * _PANEL_WIDTH, y, panel)
            y += _PANEL_HEIGHT
    shapes.append(_text(_MARGIN, y + 10, "Measured by make bench. Each pair has its own scale, from 0.", "note"))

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
