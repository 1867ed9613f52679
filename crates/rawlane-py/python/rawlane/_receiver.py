"""Receiving a stream as blocks."""

import gc
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Unpack

from . import _native
from ._block import Block
from ._log import Warnings
from ._memory import Memory
from ._options import ReceiverOptions, origin_text, spelled
from ._sender import Data, flat_bytes
from ._waiting import Receiving, limit_of

# How long held blocks may starve a stream. Only another thread could still drop one.
PATIENCE_ALONE = timedelta(seconds=0.5)
PATIENCE_WITH_THREADS = timedelta(seconds=10)

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork,
    after_in_child=_native.after_fork,
)


class GapEvent(NamedTuple):
    """News of a run of one source's keys. Each key that is opened is later filled or given up."""

    state: Literal["opened", "filled", "given_up"]
    key: int
    keys: int
    source: int
    """An index into the report's `sources`, or 0."""


class Receiver(Receiving[Block]):
    """Receives one sequenced stream, and yields its payloads in key order as `Block`s.

    `origin` is udp://ADDR:PORT, udp://SENDER@GROUP:PORT or the path of a capture or an SDP file.
    A list of addresses, or a range such as udp://239.10.0.0+15:7148, makes one stream.
    The options are the flags of `rawlane recv`: `--payload-len 8K` is `payload_len="8K"` or
    `payload_len=8192`.
    shm://NAME takes the blocks of another process's receiver with `share=NAME`, and no options.
    With `dada=KEY` the stream goes into a PSRDADA ring, and `recv` gives nothing but its end.
    `timestamps=False` saves a copy on the socket back end. `memory=` is a size, or a `Memory`.
    `on_unplaced(frame, time)` gets each packet that fits nowhere, from within `recv` and `close`.
    `on_gap_event(event)` gets each `GapEvent` in the same way, even while `recv` waits.

    It is ready for traffic once it is made. A thread of its own receives, without the GIL.
    """

    def __init__(
        self,
        origin: str | os.PathLike[str] | Iterable[str],
        /,
        *,
        timestamps: bool = True,
        on_unplaced: Callable[[bytes, int], object] | None = None,
        on_gap_event: Callable[[GapEvent], object] | None = None,
        control: bool = False,
        **options: Unpack[ReceiverOptions],
    ) -> None:
        self._origin = origin_text(origin)
        memory = options.get("memory")
        self._memory = memory if isinstance(memory, Memory) else None
        if self._memory:
            del options["memory"]
        elif hasattr(memory, "__len__") and not isinstance(memory, str | bytes):
            raise TypeError("memory= is a size, or rawlane.Memory(array)")
        keywords = spelled(options, "receiver")
        self._native = _native.Receiver(
            self._origin,
            keywords,
            self._memory._claim_to_receive() if self._memory else None,
            {
                "timestamps": timestamps,
                "unplaced": on_unplaced is not None,
                "gap_events": on_gap_event is not None,
                "control": control,
            },
        )
        self._on_unplaced, self._on_gap_event = on_unplaced, on_gap_event
        self._is_closed = False
        weakref.finalize(self, self._native.close)
        self._warnings = Warnings()
        self._warnings.log(self._native.notes)
        # A capture's warnings wait for its end, when their counts are complete.
        if self.interface is not None:
            self._warnings.log(self.report()["warnings"])

    def __repr__(self) -> str:
        return f"<rawlane.Receiver of {self._origin!r}{', closed' * self._is_closed}>"

    @property
    def interface(self) -> str | None:
        """The network interface of a live stream."""
        return self._native.interface

    @property
    def backend_reason(self) -> str | None:
        """Where `auto` picked the report's back end: why not a faster one."""
        return self._native.backend_reason

    @property
    def sources(self) -> list[str]:
        """The sources' ids, in the order of a block's source axis, as of the latest block."""
        report = self.report()
        if report["segments"]:
            return list(report["segments"][-1]["sources"])
        return [source["id"] for source in report["sources"]]

    def recv(self, timeout: float | None = None) -> Block | None:
        """Waits for the next block. None is the end of the stream.

        Raises TimeoutError after `timeout` seconds, and BufferError if so many blocks are held that
        no other can come. The stream goes on after either. A failure of the card or the file is an
        OSError, after the blocks that came before it.
        """
        if self._is_closed:
            raise ValueError("the receiver is closed")
        limit, start = limit_of(timeout), time.monotonic()
        while True:
            self._hand_on_news()
            waited = timedelta(seconds=time.monotonic() - start)
            left = None if limit is None else max(limit - waited, timedelta())
            try:
                native = self._next(left)
                break
            except _native.Timeout:
                # A gap event ends the wait too.
                if left == timedelta():
                    raise
        if native is None:
            self._hand_on_news()
            self._warnings.log(self.report()["warnings"])
            return None
        return Block(native, self._memory)

    def _next(self, limit: timedelta | None) -> _native.Block | None:
        patience = PATIENCE_ALONE if threading.active_count() == 1 else PATIENCE_WITH_THREADS
        try:
            return self._native.recv(limit, patience)
        except BufferError:
            # Garbage in a cycle may be what holds the blocks.
            if not gc.collect():
                raise
            return self._native.recv(limit, PATIENCE_ALONE)

    def _hand_on_news(self) -> None:
        self._hand_on_gap_events()
        self._hand_on_unplaced()

    def _hand_on_gap_events(self) -> None:
        if self._on_gap_event is None:
            return
        waiting, missed = self._native.count_gap_events()
        if missed:
            self._warnings.log(
                ["on_gap_event has missed events, as 65,536 of them waited; call recv more often"]
            )
        for _ in range(waiting):
            if event := self._native.pop_gap_event():
                self._on_gap_event(GapEvent(*event))

    def _hand_on_unplaced(self) -> None:
        if self._on_unplaced is None:
            return
        waiting, missed = self._native.count_unplaced()
        if missed:
            self._warnings.log(
                ["on_unplaced has missed packets, as 64 MiB of them waited; call recv more often"]
            )
        for _ in range(waiting):
            if packet := self._native.pop_unplaced():
                self._on_unplaced(*packet)

    def push_retransmission(self, datagram: Data) -> None:
        """Feeds in a UDP payload that its sender has sent again. Any thread may call it."""
        self._native.push_retransmission(flat_bytes(datagram).tobytes())

    def fileno(self) -> int:
        """A descriptor that is readable while `recv(0)` has a block, a gap event or the end."""
        return self._native.fileno()

    def control(self) -> list[bytes]:
        """With `control=True`: the UDP payloads of the control packets since the last call.

        Up to 4,096 wait, and further ones are only counted.
        """
        packets = self._native.control()
        if packets is None:
            raise ValueError("this receiver keeps no control packets; give it control=True")
        return packets

    def stop(self) -> None:
        """Takes no more packets; the blocks end after those that have come. For any thread."""
        self._native.stop()

    def close(self) -> None:
        """Stops, and drops the blocks that were not taken. Those that were stay valid."""
        self._is_closed = True
        if self._native.is_inherited:
            return
        self._native.close()
        self._hand_on_news()
        self._warnings.log(self.report()["warnings"])

    def report(self) -> dict[str, Any]:
        """What `rawlane recv --report` writes. It is final once the blocks end, or after `close`.

        No file is written here, so `files` is 0, and `written_bytes` counts only a PSRDADA ring.
        """
        report: dict[str, Any] = json.loads(self._native.report())
        return report
