"""The most that our figure may be, as a share of the peer's."""

from __future__ import annotations

from .results import Result

TARGETS = {
    "frames-rx": 0.33,
    "frames-rx-time": 0.7,
    "blocks-rx": 0.10,
    "frames-tx": 0.4,
    "blocks-tx": 0.5,
    "blocks-rx-loss-0.01%": 1.2,
    "blocks-rx-loss-0.1%": 1.2,
    "blocks-rx-loss-1%": 1.2,
    "place-64": 0.33,
    "place-1024": 0.55,
    "place-8192": 0.77,
    "socket-rx-64": 1.0,
    "socket-rx-1024": 0.87,
    "socket-rx-8192": 1.05,
    "socket-tx-1024": 0.95,
    "xdp-rx-64": 0.55,
    "xdp-rx-1024": 0.72,
    "record": 1.1,
    "tenfold-cpu": 12,
    # One per cent for the pages of the allocator and the stack.
    "tenfold-memory": 1.01,
}


def is_met(result: Result) -> bool | None:
    """None for a case that has no target."""
    target = TARGETS.get(result.case)
    if target is None:
        return None
    return result.ratio is not None and result.ratio <= target
