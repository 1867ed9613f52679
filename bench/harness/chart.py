"""A bar for each case that has a target: our figure as a share of the peer's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from .results import Result
from .table import figure
from .targets import TARGETS, is_met

WIDTH, ROW, TOP, BOTTOM = 990, 24, 64, 34
BARS_AT, BARS_WIDTH = 230, 360
# Longer bars are cut off here. Their label still gives the ratio.
LARGEST = 1.5
# Its own background, since an image cannot know the page's.
STYLE = """
.page { fill: #fff } .ink { fill: #1f2328 } .faint { fill: #59636e } .grid { fill: #d1d9e0 }
.met { fill: #0969da } .missed { fill: #d9730d } .bold { font-weight: bold }
@media (prefers-color-scheme: dark) {
  .page { fill: #0d1117 } .ink { fill: #f0f6fc } .faint { fill: #9198a1 } .grid { fill: #3d444d }
  .met { fill: #4493f8 } .missed { fill: #f0883e }
}
"""


def text(x: float, y: float, words: str, kind: str = "ink", anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, kind: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" class="{kind}"/>'


def x_of(ratio: float) -> float:
    return round(BARS_AT + BARS_WIDTH * min(ratio, LARGEST) / LARGEST, 1)


def heading() -> Iterator[str]:
    yield text(12, 24, "rawlane's cost as a share of its peer's. Shorter is better.", "ink bold")
    yield box(BARS_AT, 38, 14, 12, "met") + text(BARS_AT + 20, 48, "target met", "faint")
    yield box(BARS_AT + 110, 38, 14, 12, "missed") + text(BARS_AT + 130, 48, "missed", "faint")
    yield box(BARS_AT + 205, 35, 2, 18, "ink") + text(BARS_AT + 213, 48, "target", "faint")


def axis(bottom: int) -> Iterator[str]:
    for ratio, label in [(0, "0"), (0.5, "0.5"), (1, "1: the peer"), (LARGEST, str(LARGEST))]:
        yield box(x_of(ratio), TOP, 1, bottom - TOP + 4, "faint" if ratio == 1 else "grid")
        yield text(x_of(ratio), bottom + 20, label, "faint", "middle")


def row(result: Result, y: int) -> Iterator[str]:
    ratio, baseline = result.ratio or 0, y + 16
    yield text(BARS_AT - 10, baseline, result.case, anchor="end")
    yield box(BARS_AT, y + 5, x_of(ratio) - BARS_AT, 14, "met" if is_met(result) else "missed")
    yield box(x_of(TARGETS[result.case]) - 1, y + 2, 2, ROW - 4, "ink")
    yield text(x_of(LARGEST) + 42, baseline, f"{ratio:.2f}", "ink bold", "end")
    peer = (result.peer_name or "").partition(" (")[0].partition(",")[0]
    figures = f"{figure(result.ours)} {result.unit}; {peer}: {figure(result.peer)}"
    yield text(x_of(LARGEST) + 54, baseline, figures, "faint")


def chart(results: Sequence[Result]) -> str:
    # The tenfold cases have no peer, but a shorter run of our own.
    cases = {case for case in TARGETS if not case.startswith("tenfold")}
    shown = [result for result in results if result.case in cases and result.ratio is not None]
    bottom = TOP + ROW * len(shown)
    height = bottom + BOTTOM
    rows = (part for nth, one in enumerate(shown) for part in row(one, TOP + ROW * nth))
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f"<style>{STYLE}</style>",
        box(0, 0, WIDTH, height, "page"),
        *heading(),
        *axis(bottom),
        *rows,
        "</svg>\n",
    ]
    return "\n".join(parts)
