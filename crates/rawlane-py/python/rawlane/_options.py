"""The keywords' types, and their values as the command line would spell them."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import TypeAlias, TypedDict

from . import _native
from ._memory import Memory

Number: TypeAlias = int | str | None
"""A count or a size: 8192, "150k", "64MiB"."""
Time: TypeAlias = float | timedelta | str | None
"""Seconds, or "500ms"."""
Moment: TypeAlias = datetime | float | str | None
"""A time of day: also seconds since 1970, or "+5s"."""
Share: TypeAlias = float | str | None
"""0.01, or "1%"."""
Path: TypeAlias = str | os.PathLike[str] | None

REPEATABLE = ("dada_line", "source", "match", "backup", "backup_interface", "backup_dst")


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
    pattern: str | None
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


class _StreamOptions(_SharedOptions, total=False):
    unkeyed: bool
    dst: str | Iterable[str] | None
    media: Number
    share: str | None
    metrics: str | None
    dada: int | str | None
    dada_header: str | os.PathLike[str] | None
    dada_line: str | Iterable[str] | Mapping[str, object] | None
    backup: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
    backup_interface: str | Iterable[str] | None
    backup_dst: str | Iterable[str] | None
    start_key: Number
    start_at: Moment
    stop_key: Number
    stop_at: Moment
    packets: Number
    duration: Time
    idle_timeout: Time
    fill: Number
    window: Number
    max_fill: Number
    latency: Time
    busy_poll: bool
    flush_after: Time
    block_packets: Number
    ring: Number
    threads: Number
    cores: int | str | Iterable[int] | None
    rq: str | None
    key_setup: str | None
    socket_buffer: Number
    no_gro: bool
    max_record: Number
    fragment_memory: Number


class ReceiverOptions(_StreamOptions, total=False):
    """The keywords of a `Receiver`. `rawlane recv --help` explains each."""

    memory: Number | Memory


class RecorderOptions(_StreamOptions, total=False):
    """The keywords of a `Recorder`. `rawlane recv --help` explains each."""

    memory: Number
    force: bool
    report: Path
    plot: Path
    gaps: Path
    unplaced: Path
    max_loss: Number
    rotate_size: Number
    rotate_time: Time
    split: bool
    split_after: Time
    time_in_names: bool
    resume: bool
    no_direct_io: bool
    datatype: str | None
    sample_rate: float | str | None
    frequency: float | str | None


class SenderOptions(_SharedOptions, total=False):
    """The keywords of a `Sender`. `rawlane send --help` explains each."""

    rate: float | str | None
    card_pacing: bool
    unkeyed: bool
    first_key: Number
    encoding: str | None
    payload_type: Number
    sample_rate: float | str | None
    frequency: float | str | None
    sample_bits: Number
    channels: Number
    image_size: str | None
    fps: int | str | None
    dscp: Number
    source_port: Number
    vlan_priority: Number
    backup: str | None
    backup_interface: str | None
    pace: str | None
    speed: float | str | None
    card_timing: bool
    start_at: Moment
    dst: str | None
    ttl: Number
    drop: Share
    reorder: Share
    duplicate: Share
    seed: Number


class _LaneOptions(TypedDict, total=False):
    backend: str | None
    ring: Number
    rq: str | None
    key_setup: str | None
    timestamps: bool
    share_completions: Number
    wide_completions: bool


class DatagramReceiverOptions(_LaneOptions, total=False):
    """The keywords of a `DatagramReceiver`."""

    vlan: Number
    socket_buffer: Number
    no_gro: bool


class FrameReceiverOptions(_LaneOptions, total=False):
    """The keywords of a `FrameReceiver`."""

    max_frame_len: Number
    pattern: str | None


class Filter(TypedDict, total=False):
    """Which frames a lane gets: one of the first four, and any of the others."""

    ether_type: Number
    destination: str | bytes | None
    udp: str | None
    all: bool
    vlan: Number
    sniff: bool


class _BurstOptions(TypedDict, total=False):
    backend: str | None
    depth: Number
    max_pieces: Number
    rate_limit: float | str | None
    card_timing: bool


class DatagramSenderOptions(_BurstOptions, total=False):
    """The keywords of a `DatagramSender`."""

    vlan: Number
    ttl: Number
    software_checksums: bool


class FrameSenderOptions(_BurstOptions, total=False):
    """The keywords of a `FrameSender`."""

    fill_checksums: bool


def origin_text(origin: str | os.PathLike[str] | Iterable[str]) -> str:
    """Several addresses are one list."""
    if isinstance(origin, Iterable) and not isinstance(origin, str | bytes):
        return ",".join(origin)
    return os.fsdecode(origin)


def spelled(options: Mapping[str, object], of: str) -> list[tuple[str, str]]:
    """None leaves an option out, unless its name is wrong and has to be refused."""
    known = _native.keywords(of)
    given = {name: value for name, value in options.items() if value is not None}
    wrong = [(name, "") for name in options if name not in known]
    return wrong or [(name, text) for name, value in given.items() for text in _texts(name, value)]


def _texts(name: str, value: object) -> list[str]:
    if isinstance(value, str | bytes | os.PathLike):
        return [os.fsdecode(value)]
    if name == "dada" and isinstance(value, int):
        return [f"{value:x}"]
    if isinstance(value, timedelta):
        return [str(value.total_seconds())]
    if isinstance(value, Mapping):
        value = [f"{field}={wanted}" for field, wanted in value.items()]
    if not isinstance(value, Iterable):
        return [str(value)]
    texts = [str(item) for item in value]
    return texts if name in REPEATABLE else [",".join(texts)]
