"""Receiving a stream as blocks."""

import gc
import json
import os
import threading
import weakref
from datetime import timedelta
from typing import Any, Self, Unpack

from . import _native
from ._block import Block
from ._log import Warnings
from ._options import ReceiverOptions, spelled

# How long held blocks may starve a stream. Only another thread could still drop one.
PATIENCE_ALONE = timedelta(seconds=0.5)
PATIENCE_WITH_THREADS = timedelta(seconds=10)

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork,
    after_in_child=_native.after_fork,
)


class Receiver:
    """Receives one sequenced stream, and yields its payloads in key order as `Block`s.

    `origin` is udp://ADDR:PORT, udp://SENDER@GROUP:PORT or a capture's path. The options are the
    flags of `rawlane recv`: `--payload-len 8K` is `payload_len="8K"` or `payload_len=8192`.
    shm://NAME takes the blocks of another process's receiver with `share=NAME`, and no options.
    `timestamps=False` saves a copy on the socket back end.

    It is ready for traffic once it is made. A thread of its own receives, without the GIL.
    """

    def __init__(
        self,
        origin: str | os.PathLike[str],
        /,
        *,
        timestamps: bool = True,
        **options: Unpack[ReceiverOptions],
    ) -> None:
        self._origin = os.fsdecode(origin)
        keywords = spelled(options, _native.receiver_keywords())
        self._native = _native.Receiver(self._origin, keywords, timestamps)
        self._is_closed = False
        weakref.finalize(self, self._native.close)
        self._warnings = Warnings()
        self._warnings.log(self._native.notes)
        # A capture's warnings wait for its end, when their counts are complete.
        if self.interface is not None:
            self._warnings.log(self.report()["warnings"])

    def __repr__(self) -> str:
        return f"<rawlane.Receiver of {self._origin!r}{', closed' * self._is_closed}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Block:
        block = self.recv()
        if block is None:
            raise StopIteration
        return block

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
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"a timeout is 0 or more seconds, not {timeout}")
        limit = None if timeout is None else timedelta(seconds=min(timeout, threading.TIMEOUT_MAX))
        patience = PATIENCE_ALONE if threading.active_count() == 1 else PATIENCE_WITH_THREADS
        try:
            native = self._native.recv(limit, patience)
        except BufferError:
            # Garbage in a cycle may be what holds the blocks.
            if not gc.collect():
                raise
            native = self._native.recv(limit, PATIENCE_ALONE)
        if native is None:
            self._warnings.log(self.report()["warnings"])
            return None
        return Block(native)

    def stop(self) -> None:
        """Takes no more packets; the blocks end after those that have come. For any thread."""
        self._native.stop()

    def close(self) -> None:
        """Stops, and drops the blocks that were not taken. Those that were stay valid."""
        self._is_closed = True
        if self._native.is_inherited:
            return
        self._native.close()
        self._warnings.log(self.report()["warnings"])

    def report(self) -> dict[str, Any]:
        """What `rawlane recv --report` writes. It is final once the blocks end, or after `close`.

        No file is written here, so `written_bytes`, `direct_bytes` and `files` are 0.
        """
        report: dict[str, Any] = json.loads(self._native.report())
        return report
