"""The most that our figures may be."""

from __future__ import annotations

from .mlx5 import LOSS_PERCENTS, PRESETS
from .replay import RATES
from .results import Result

# As a share of the peer's.
TARGETS = {
    "blocks-rx-spead": 0.125,
    "blocks-rx-spead-compressed": 0.125,
    "frames-rx": 0.33,
    "frames-rx-compressed": 0.35,
    "frames-rx-time": 0.6,
    "frames-tx": 0.4,
    "blocks-tx": 0.5,
    **{f"blocks-rx-loss-{percent}%": 1.2 for percent in LOSS_PERCENTS},
    "place-64": 0.33,
    "place-1024": 0.55,
    "place-8192": 0.77,
    "place-64-spead": 0.35,
    "place-1024-spead": 0.5,
    "place-1024-sources-16": 1.5,
    "socket-rx-64": 1.0,
    "socket-rx-1024": 0.87,
    "socket-rx-8192": 1.05,
    "socket-tx-1024": 0.95,
    "xdp-rx-64": 0.55,
    "xdp-rx-1024": 0.72,
    **{
        f"replay-{what}-{rate}-{kind}": 1.0
        for what in ("frames", "payloads")
        for rate in RATES
        for kind in ("median", "worst")
    },
    "record": 1.1,
    "tenfold-cpu": 12,
    # One per cent for the pages of the allocator and the stack.
    "tenfold-memory": 1.01,
}

# In the case's own unit.
LIMITS = {
    "blocks-rx": 80,
    "blocks-rx-spead": 105,
    "blocks-rx-spead-compressed": 105,
    "blocks-rx-spead-more-items": 120,
    **{f"blocks-rx-{preset}": 110 for preset in PRESETS},
    "blocks-rx-vdif-8-threads": 350,
    "blocks-rx-moldudp64": 350,
    "blocks-rx-loss-0.1%": 130,
    "blocks-rx-loss-0.1%-copied": 5,
    "blocks-rx-spead-loss-0.1%": 160,
    "blocks-rx-spead-loss-0.1%-copied": 10,
    "blocks-rx-senders-16": 140,
    "blocks-rx-spead-senders-16": 160,
    "blocks-rx-senders-256": 210,
    "blocks-rx-spead-senders-256": 240,
    **{f"blocks-rx{of}-senders-{n}-copied": 5 for of in ("", "-spead") for n in (16, 256)},
    "blocks-rx-serial": 10,
    "blocks-rx-spead-serial": 10,
    **{f"blocks-tx-{preset}": 60 for preset in (*PRESETS, "spead")},
    "blocks-rx-backup-copied": 1,
    "feed-latency": 300,
    "datagrams-rx": 60,
    "datagrams-tx": 80,
}


def is_met(result: Result) -> bool | None:
    """None for a case with neither a limit nor a target, or whose peer did not run."""
    bounds = [(result.ratio, TARGETS.get(result.case)), (result.ours, LIMITS.get(result.case))]
    held = [value <= most for value, most in bounds if value is not None and most is not None]
    return all(held) if held else None
