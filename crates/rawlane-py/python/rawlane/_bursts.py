"""Sending datagrams and frames as they are."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._device import Device
from ._native import Destination
from ._options import DatagramSenderOptions, FrameSenderOptions, Moment, spelled
from ._sender import Data, flat_bytes, whole_bytes

Parts: TypeAlias = Data | Iterable[Data]
"""One part of every packet: a 2-D array's rows, a buffer for each, or one buffer for all."""


class _Bursts:
    def __init__(self, native: _native.Bursts) -> None:
        self._native, self.device = native, Device(**native.device)
        # One call's packets stay together, whatever other threads send.
        self._turn = threading.RLock()

    def __repr__(self) -> str:
        return f"<rawlane.{type(self).__name__} on {self.device.interface}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, parts: tuple[Parts, ...], to: list[Destination], at: Moment) -> None:
        if not parts:
            raise TypeError("send needs the packets, or at least one part of them")
        columns, counts = zip(*map(_column, parts), strict=True)
        count = next((count for count in counts if count is not None), max(len(to), 1))
        if any(other not in (None, count) for other in counts):
            listed = " and ".join(str(other) for other in counts if other is not None)
            raise ValueError(f"the parts are for {listed} packets; give as many of each")
        with self._turn:
            self._native.send(columns, count, to, None if at is None else str(at))

    def register(self, data: Data) -> None:
        """Keeps `data` locked for the card, so that no part of it is copied when it is sent."""
        with self._turn:
            self._native.register(whole_bytes(data))

    def unregister(self, data: Data) -> None:
        """Unlocks what was given to `register`."""
        with self._turn:
            self._native.unregister(whole_bytes(data))

    def counts(self) -> dict[str, float]:
        """The packets `sent`, `failed` and wholly or partly `copied`, and `max_lag` in seconds."""
        return self._native.counts()

    def close(self) -> None:
        """Lets go of the interface, and of all that is registered."""
        if not self._native.is_inherited:
            with self._turn:
                self._native.close()


class DatagramSender(_Bursts):
    """Sends UDP payloads through one interface, each to any address or group."""

    def __init__(self, interface: str, /, **options: Unpack[DatagramSenderOptions]) -> None:
        super().__init__(_native.Bursts(interface, spelled(options, "datagram_sender"), False))
        self._known: dict[str, Destination] = {}

    def resolve(self, address: str) -> Destination:
        """Finds the way to udp://ADDR:PORT anew. `send` does so only the first time."""
        destination = self._known[address] = self._native.resolve(address)
        return destination

    def send(self, *parts: Parts, to: str | Iterable[str], at: Moment = None) -> None:
        """Sends datagrams, and returns when the card is done with them.

        Each argument gives one part of every payload, so `send(headers, samples, to=address)`
        joins the rows of two arrays. `to` is one address, or one for each datagram. With `at`, the
        first datagram leaves at that time.
        """
        addresses = [to] if isinstance(to, str) else to
        self._send(parts, [self._known.get(one) or self.resolve(one) for one in addresses], at)

    def close(self) -> None:
        """Lets go of the interface, of its source port and of all that is registered."""
        super().close()
        self._known.clear()


class FrameSender(_Bursts):
    """Sends whole Ethernet frames through one interface."""

    def __init__(self, interface: str, /, **options: Unpack[FrameSenderOptions]) -> None:
        super().__init__(_native.Bursts(interface, spelled(options, "frame_sender"), True))

    def send(self, *parts: Parts, at: Moment = None) -> None:
        """Sends frames, and returns when the card is done with them.

        Each argument gives one part of every frame, so `send(header, samples)` puts the same
        header before each row. With `at`, the first frame leaves at that time.
        """
        self._send(parts, [], at)


def _column(parts: Any) -> tuple[tuple[list[NDArray[np.uint8]], int | None], int | None]:
    """The buffers with the length of a row, and how many packets they are for if they say so."""
    if isinstance(parts, np.ndarray) and parts.ndim > 1:
        return ([flat_bytes(parts)], parts.nbytes // max(len(parts), 1)), len(parts)
    if isinstance(parts, np.ndarray) or _is_buffer(parts):
        return ([flat_bytes(parts)], None), None
    # A generator may write its next packet over the last one.
    is_fleeting = not isinstance(parts, Sequence)
    buffers = [flat_bytes(one).copy() if is_fleeting else flat_bytes(one) for one in parts]
    return (buffers, None), len(buffers)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True
