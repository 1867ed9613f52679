"""A batch of datagrams or frames as NumPy arrays."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from . import _native


class Batch:
    """Packets of one lane, in the order in which they came. There is at least one.

    `batch[n]` is a datagram's UDP payload, or a frame without what a pattern took from its start.
    The arrays are read-only, and stay valid for as long as you keep them.
    """

    def __init__(self, native: _native.Batch) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<rawlane.Batch of {len(self)} packets on lane {self.lane}>"

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no packet {index} in a batch of {len(self)}")
        return np.asarray(self._native.packet(index % len(self)))

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return (np.asarray(self._native.packet(index)) for index in range(len(self)))

    @property
    def lane(self) -> int:
        """What `join` returned."""
        return self._native.lane

    @cached_property
    def data(self) -> NDArray[np.uint8]:
        """Packet x byte. Packets of several lengths are copied, and padded with zeros."""
        return np.asarray(self._native.data())

    @cached_property
    def arrays(self) -> list[NDArray[np.uint8]]:
        """The arrays of a frame receiver's pattern, each with a row for every frame."""
        return [np.asarray(array) for array in self._native.arrays()]

    @cached_property
    def lengths(self) -> NDArray[np.uint32]:
        """The length of each UDP payload, or of each whole frame."""
        return np.asarray(self._native.lengths())

    @cached_property
    def timestamps(self) -> NDArray[np.uint64]:
        """When each packet came, in nanoseconds since 1970."""
        times = np.asarray(self._native.timestamps())
        if not times.any():
            raise ValueError("this receiver keeps no times; give it timestamps=True")
        return times

    @cached_property
    def good_checksums(self) -> NDArray[np.bool_]:
        """Which packets' checksums are known to be good. Those of a datagram always are."""
        return np.asarray(self._native.good_checksums())

    @cached_property
    def senders(self) -> list[tuple[str, int]]:
        """The address and the port that each datagram came from."""
        senders = self._native.senders()
        if senders is None:
            raise ValueError("a frame names its sender in its own header; read it from data")
        return senders
