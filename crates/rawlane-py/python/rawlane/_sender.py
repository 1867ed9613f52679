"""Sending arrays as a sequenced stream."""

import json
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dlpack import Lender, extent_of, is_on_device
from ._log import LOGGER, Warnings
from ._memory import Memory
from ._options import Moment, SenderOptions, spelled

Data: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]


class Sender:
    """Cuts data into payloads, and sends them as a stream that a `Receiver` puts together again.

    `destination` is udp://ADDR:PORT, or FILE.pcapng to write a capture. The options are the flags
    of `rawlane send`, as in `payload_len=8192, rate="10G"`. With no layout, it is
    `header_len=8, seq="0:u64be"`.
    """

    def __init__(
        self, destination: str | os.PathLike[str], /, **options: Unpack[SenderOptions]
    ) -> None:
        self._destination = destination = os.fspath(destination)
        self._native = _native.Sender(destination, spelled(options, "sender"))
        # One call's packets stay together, whatever other threads send.
        self._turn = threading.RLock()
        self._on_device: list[Memory] = []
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

    @property
    def backend_reason(self) -> str | None:
        """Where `auto` picked the report's back end: why not a faster one."""
        return self._native.backend_reason

    @property
    def sdp(self) -> str:
        """The stream's description for its receivers."""
        return self._native.sdp

    def send(self, data: Data | Lender, *, at: Moment = None) -> None:
        """Sends the bytes of `data`, in C order. Each call's last payload may be short.

        The card reads an array of 64 KiB or more where it is, and `data` is free on return.
        With `at`, the first packet leaves at that time, or at once if it has passed. A GPU's
        array must lie in memory that is registered.
        """
        if is_on_device(data):
            self._send_from_device(data, at)
            return
        flat = flat_bytes(data)
        with self._turn:
            self._schedule(at)
            with _surviving_a_reset():
                self._native.send(flat, None)

    def _send_from_device(self, array: object, at: Moment) -> None:
        part = extent_of(array)
        memory = next((memory for memory in self._on_device if memory._has(part)), None)
        if memory is None:
            raise ValueError(
                "this array is on a device; first register a rawlane.Memory that has it"
            )
        memory._wait_for_work()
        with self._turn:
            self._schedule(at)
            with _surviving_a_reset():
                self._native.send_device(part.address, part.size)

    def register(self, data: Data | Memory) -> None:
        """Keeps `data` locked for the card until it is unregistered, or the sender is closed.

        `send` then takes any contiguous part of it, however small, without copying or locking it.
        A GPU's array is given as a `Memory`.
        """
        if isinstance(data, Memory):
            if not data.is_on_device:
                raise ValueError("this is host memory; register its array as it is")
            with self._turn:
                self._native.register_device(data._claim())
                self._on_device.append(data)
            return
        with self._turn:
            self._native.register(whole_bytes(data))

    def unregister(self, data: Data) -> None:
        """Unlocks the host memory that was given to `register`."""
        with self._turn, _surviving_a_reset():
            self._native.unregister(whole_bytes(data))

    def heartbeat(self) -> None:
        """Tells receivers that the stream is alive, where the format has a packet for that."""
        with self._turn, _surviving_a_reset():
            self._native.heartbeat()

    def send_packets(self, payloads: Iterable[Data], *, at: Moment = None) -> None:
        """Sends each payload, of any length that fits, as one packet, from `at` on."""
        with self._turn:
            self._schedule(at)
            for batch in _batches(map(flat_bytes, payloads), self._native.buffer_len):
                with _surviving_a_reset():
                    self._native.send(np.concatenate(batch), [one.size for one in batch])

    def send_arrays(self, arrays: Iterable[Data], *, at: Moment = None) -> None:
        """Sends the arrays of `pattern=`, so that a receiver with that pattern gives them back."""
        flat = [flat_bytes(array) for array in arrays]
        with self._turn:
            self._schedule(at)
            with _surviving_a_reset():
                self._native.send_arrays(flat)

    def _schedule(self, at: Moment) -> None:
        if at is not None:
            self._native.schedule(str(at))

    def flush(self) -> None:
        """Waits until the card is done with everything."""
        with self._turn, _surviving_a_reset():
            self._native.flush()

    def close(self) -> None:
        """Ends the stream, flushes, and lets go of the interface."""
        if self._native.is_inherited:
            return
        with self._turn, _surviving_a_reset():
            self._native.close()
        self._warnings.log(self.report()["warnings"])

    def report(self) -> dict[str, Any]:
        """What `rawlane send --report` writes."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report


def flat_bytes(data: Any) -> NDArray[np.uint8]:
    array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def whole_bytes(data: Data) -> NDArray[np.uint8]:
    """As `flat_bytes`, but never a copy."""
    array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data))
    if not array.flags.c_contiguous:
        raise ValueError("only a C-contiguous array can be registered; register its base")
    return flat_bytes(array)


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
