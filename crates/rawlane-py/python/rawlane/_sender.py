"""Sending arrays as a sequenced stream."""

import json
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._log import LOGGER, Warnings
from ._options import SenderOptions, spelled

Data: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]


class Sender:
    """Cuts data into payloads, and sends each behind a header whose key rises from 0.

    `destination` is udp://ADDR:PORT. The options are the flags of `rawlane send`, as in
    `payload_len=8192, rate="10G"`. With no layout, it is `header_len=8, seq="0:u64be"`.
    """

    def __init__(self, destination: str, /, **options: Unpack[SenderOptions]) -> None:
        self._destination = destination
        self._native = _native.Sender(destination, spelled(options, _native.sender_keywords()))
        # One call's packets stay together, whatever other threads send.
        self._turn = threading.RLock()
        self._warnings = Warnings()
        self._warnings.log(self.report()["warnings"])
        weakref.finalize(self, self._native.close)

    def __repr__(self) -> str:
        return f"<rawlane.Sender to {self._destination!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def payload_len(self) -> int:
        """The length that `send` cuts payloads to."""
        return self._native.payload_len

    @property
    def interface(self) -> str:
        """The network interface that packets leave through."""
        return self._native.interface

    def send(self, data: Data) -> None:
        """Sends the bytes of `data`, in C order. Each call's last payload may be short.

        They are copied once, into memory that the card can read, so `data` is free on return.
        """
        flat, most = _flat(data), self._native.buffer_len
        with self._turn:
            for start in range(0, flat.size or 1, most):
                with _surviving_a_reset():
                    self._native.send(flat[start : start + most], None)

    def send_packets(self, payloads: Iterable[Data]) -> None:
        """Sends each payload, of any length that fits, as one packet."""
        with self._turn:
            for batch in _batches(map(_flat, payloads), self._native.buffer_len):
                with _surviving_a_reset():
                    self._native.send(np.concatenate(batch), [one.size for one in batch])

    def flush(self) -> None:
        """Waits until the card is done with everything."""
        with self._turn, _surviving_a_reset():
            self._native.flush()

    def close(self) -> None:
        """Flushes, and lets go of the interface."""
        if self._native.is_inherited:
            return
        with self._turn, _surviving_a_reset():
            self._native.close()
        self._warnings.log(self.report()["warnings"])

    def report(self) -> dict[str, Any]:
        """What `rawlane send --report` writes."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report


def _flat(data: Data) -> NDArray[np.uint8]:
    array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _batches(payloads: Iterable[NDArray[np.uint8]], most: int) -> Iterator[list[NDArray[np.uint8]]]:
    batch: list[NDArray[np.uint8]] = []
    filled = 0
    for payload in payloads:
        if batch and filled + payload.size > most:
            yield batch
            batch, filled = [], 0
        # A generator may write the next payload over this one.
        batch.append(payload.copy())
        filled += payload.size
    if batch:
        yield batch


@contextmanager
def _surviving_a_reset() -> Iterator[None]:
    """The call has done all its work, and the report counts what failed."""
    try:
        yield
    except ConnectionResetError as reset:
        LOGGER.warning("%s", reset)
