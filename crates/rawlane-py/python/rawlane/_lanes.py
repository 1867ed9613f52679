"""Receiving datagrams and frames as they come."""

from collections.abc import Mapping
from typing import Self, Unpack

from . import _native
from ._batch import Batch
from ._device import Device
from ._log import Warnings
from ._options import DatagramReceiverOptions, Filter, FrameReceiverOptions, spelled
from ._waiting import Receiving, limit_of


class _Lanes(Receiving[Batch]):
    def _start(self, native: _native.Lanes) -> Self:
        self._native, self._is_closed, self._warnings = native, False, Warnings()
        self.device = Device(**native.device)
        return self

    @classmethod
    def _spread(
        cls,
        interface: str,
        keywords: list[tuple[str, str]],
        wanted: str | list[tuple[str, str]],
        count: int,
    ) -> list[Self]:
        natives = _native.Lanes.spread(interface, keywords, wanted, count)
        return [cls.__new__(cls)._start(native) for native in natives]

    def _join(self, wanted: str | list[tuple[str, str]]) -> int:
        lane = self._native.join(wanted)
        self._warnings.log(self._native.counts()[1])
        return lane

    def __repr__(self) -> str:
        state = ", closed" * self._is_closed
        return f"<rawlane.{type(self).__name__} on {self.device.interface}{state}>"

    def leave(self, lane: int) -> None:
        """Ends a lane. The packets that were waiting in it are counted as `purged`."""
        self._native.leave(lane)

    def recv(self, timeout: float | None = None) -> Batch | None:
        """Waits for the next batch of any lane. It gives None once the receiver is stopped.

        Raises TimeoutError after `timeout` seconds, and ConnectionResetError if the card has
        stopped a queue, so that packets may be lost. The receiver goes on after either.
        """
        if self._is_closed:
            raise ValueError("the receiver is closed")
        native = self._native.recv(limit_of(timeout))
        return None if native is None else Batch(native)

    def fileno(self) -> int:
        """A descriptor that is readable whenever `recv(0)` may have something to give."""
        return self._native.fileno()

    def counts(self) -> dict[str, int | None]:
        """What has become of the packets so far. `host_drops` is None where it is not known."""
        counts, warnings = self._native.counts()
        self._warnings.log(warnings)
        return dict(counts)

    def stop(self) -> None:
        """Ends the batches at once. Any thread may call it."""
        self._native.stop()

    def close(self) -> None:
        """Leaves every lane. The batches that were taken stay valid."""
        self._is_closed = True
        if not self._native.is_inherited:
            self._native.close()
            self.counts()


class DatagramReceiver(_Lanes):
    """Receives UDP payloads on one interface, for any number of addresses and groups.

    It has no thread, so packets wait in the ring, or in the socket's buffer, until `recv`.
    """

    def __init__(self, interface: str, /, **options: Unpack[DatagramReceiverOptions]) -> None:
        self._start(_native.Lanes(interface, spelled(options, "datagram_receiver"), False))

    def join(self, address: str) -> int:
        """Starts a lane for udp://ADDR:PORT or udp://SENDER@GROUP:PORT, and gives its number."""
        return self._join(str(address))

    @classmethod
    def spread(
        cls, interface: str, address: str, count: int, /, **options: Unpack[DatagramReceiverOptions]
    ) -> list[Self]:
        """Receivers over which the card spreads an address's datagrams, by their senders."""
        return cls._spread(interface, spelled(options, "datagram_receiver"), str(address), count)


class FrameReceiver(_Lanes):
    """Receives whole Ethernet frames on one interface, for any number of filters.

    It has no thread, so frames wait in the ring until `recv`.
    """

    def __init__(self, interface: str, /, **options: Unpack[FrameReceiverOptions]) -> None:
        self._start(_native.Lanes(interface, spelled(options, "frame_receiver"), True))

    def join(self, **wanted: Unpack[Filter]) -> int:
        """Starts a lane for the frames that a filter picks, and gives its number."""
        return self._join(_filter(wanted))

    def reset(self, lane: int) -> None:
        """Drops a lane's waiting frames, which are counted as `purged`. The lane goes on."""
        self._native.reset(lane)

    def set_pattern(self, pattern: str | None) -> None:
        """Changes the pattern, or with None removes it. That resets every lane."""
        self._native.set_pattern(pattern)

    @classmethod
    def spread(
        cls, interface: str, wanted: Filter, count: int, /, **options: Unpack[FrameReceiverOptions]
    ) -> list[Self]:
        """Receivers over which the card spreads a filter's frames, by their senders."""
        return cls._spread(interface, spelled(options, "frame_receiver"), _filter(wanted), count)


def _filter(wanted: Mapping[str, object]) -> list[tuple[str, str]]:
    if isinstance(mac := wanted.get("destination"), bytes):
        wanted = {**wanted, "destination": mac.hex(":")}
    return spelled(wanted, "filter")
