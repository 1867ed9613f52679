"""Results as text."""

from __future__ import annotations

from collections.abc import Sequence

from .results import Result
from .targets import LIMITS, TARGETS, is_met

HEADINGS = [
    "case",
    "unit",
    "ours",
    "limit",
    "range",
    "peer",
    "range",
    "ratio",
    "target",
    "",
    "peer is",
]
ALIGNMENTS = "<<>>>>>>><<"


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1f}" if value >= 10 else f"{value:#.3g}"


def optional(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def cells(result: Result) -> tuple[str, ...]:
    return (
        result.case,
        result.unit,
        figure(result.ours),
        optional(LIMITS.get(result.case), "g"),
        optional(result.ours_spread, ".0%"),
        figure(result.peer),
        optional(result.peer_spread, ".0%"),
        optional(result.ratio, ".3f"),
        optional(TARGETS.get(result.case), "g"),
        {None: "", True: "met", False: "missed"}[is_met(result)],
        result.peer_name or "",
    )


def table(results: Sequence[Result]) -> str:
    rows = [HEADINGS, *map(cells, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    styles = [f"{side}{width}" for side, width in zip(ALIGNMENTS, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, styles)).rstrip() for row in rows)
