"""The keywords' types, and their values as the command line would spell them."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TypeAlias, TypedDict

Number: TypeAlias = int | str | None
"""A count or a size: 8192, "150k", "64MiB"."""
Time: TypeAlias = float | timedelta | str | None
"""Seconds, or "500ms"."""
Share: TypeAlias = float | str | None
"""0.01, or "1%"."""

REPEATABLE = ("source", "match")


class _SharedOptions(TypedDict, total=False):
    format: str | None
    seq: str | None
    seq_step: Number
    seq_outer: str | None
    count: str | None
    header_len: Number
    trailer_len: Number
    payload_len: Number
    keep_headers: bool
    source: str | Iterable[str] | None
    sources: str | Iterable[int | str] | None
    max_sources: Number
    match: str | Iterable[str] | Mapping[str, int | str] | None
    packets_per_frame: Number
    frame_rate: Number
    bus_width: Number
    interface: str | None
    backend: str | None
    vlan: Number


class ReceiverOptions(_SharedOptions, total=False):
    """The keywords of a `Receiver`. `rawlane recv --help` explains each."""

    unkeyed: bool
    dst: str | None
    share: str | None
    backup: str | os.PathLike[str] | None
    backup_interface: str | None
    backup_dst: str | None
    packets: Number
    duration: Time
    idle_timeout: Time
    fill: Number
    window: Number
    max_fill: Number
    flush_after: Time
    memory: Number
    block_packets: Number
    ring: Number
    cores: int | str | Iterable[int] | None
    rq: str | None
    key_setup: str | None
    socket_buffer: Number
    no_gro: bool
    max_record: Number
    fragment_memory: Number


class SenderOptions(_SharedOptions, total=False):
    """The keywords of a `Sender`. `rawlane send --help` explains each."""

    rate: float | str | None
    card_pacing: bool
    ttl: Number
    drop: Share
    reorder: Share
    duplicate: Share
    seed: Number


def spelled(options: Mapping[str, object], known: list[str]) -> list[tuple[str, str]]:
    """None leaves an option out, unless its name is wrong and has to be refused."""
    given = {name: value for name, value in options.items() if value is not None}
    wrong = [(name, "") for name in options if name not in known]
    return wrong or [(name, text) for name, value in given.items() for text in _texts(name, value)]


def _texts(name: str, value: object) -> list[str]:
    if isinstance(value, str | bytes | os.PathLike):
        return [os.fsdecode(value)]
    if isinstance(value, timedelta):
        return [str(value.total_seconds())]
    if isinstance(value, Mapping):
        value = [f"{field}={wanted}" for field, wanted in value.items()]
    if not isinstance(value, Iterable):
        return [str(value)]
    texts = [str(item) for item in value]
    return texts if name in REPEATABLE else [",".join(texts)]
