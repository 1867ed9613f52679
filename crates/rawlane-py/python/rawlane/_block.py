"""A block as NumPy arrays."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native

Item = TypeVar("Item", bound=np.generic)


class Block:
    """The payloads of consecutive keys, with a slot for each key, present or lost.

    Its arrays are read-only. Each one, and each view of one, keeps the block's memory from being
    used again, so keep a `copy()` of what you need for long.
    """

    def __init__(self, native: _native.Block) -> None:
        self._native = native

    def __len__(self) -> int:
        return self._native.slots

    def __repr__(self) -> str:
        present = np.count_nonzero(self.present)
        return (
            f"<rawlane.Block from key {self.first_key}: {present} of {len(self)} slots present, "
            f"{self.payload.shape[1]} bytes each>"
        )

    @property
    def first_key(self) -> int:
        """The first slot's key. Keys keep rising where the counter wraps."""
        return self._native.first_key

    @property
    def sources(self) -> int:
        """How many sources there are. `Receiver.sources` names them."""
        return self._native.sources

    @property
    def packets_per_frame(self) -> int:
        """The packets in a frame or heap, or 1. A frame's keys start at its number times this."""
        return self._native.packets_per_frame

    @cached_property
    def payload(self) -> NDArray[np.uint8]:
        """Slot x byte, not copied. Lost packets and the ends of short ones hold the fill byte."""
        return np.asarray(self._native.payload())

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Which slots have a packet."""
        return np.asarray(self._native.present())

    @cached_property
    def timestamps(self) -> NDArray[np.uint64]:
        """When each slot's packet came, in nanoseconds since 1970, or 0 if it was lost."""
        times = self._native.timestamps()
        if times is None:
            raise ValueError("this receiver keeps no times; leave out timestamps=False")
        return np.asarray(times)

    @cached_property
    def headers(self) -> NDArray[np.uint8]:
        """Slot x byte: each packet's stream header, or zeros if it was lost."""
        headers = np.frombuffer(self._native.headers(), np.uint8)
        return headers.reshape(len(self), headers.size // len(self))

    @cached_property
    def lengths(self) -> NDArray[np.uint32]:
        """Each payload's true length, or 0 if it was lost."""
        return np.frombuffer(self._native.lengths(), np.uint32)

    @cached_property
    def frames(self) -> NDArray[np.uint8]:
        """Time x source x byte: each source's frame or heap, or else its packet.

        It is a copy only if a frame's first packet is shorter than the rest, as in some SPEAD.
        """
        grid = self.grid(self.payload)
        times, sources, packets, slot_len = grid.shape
        padded = grid.reshape(times, sources, packets * slot_len)
        if packets == 1:
            return padded
        first_len, last_len = self._native.usual_len(0), self._native.usual_len(packets - 1)
        frames = padded[..., : (packets - 1) * slot_len + last_len]
        if first_len < slot_len:
            frames = np.concatenate([frames[..., :first_len], frames[..., slot_len:]], axis=-1)
            frames.flags.writeable = False
        return frames

    @property
    def complete(self) -> NDArray[np.bool_]:
        """Time x source: which of `frames` have all their packets."""
        return np.asarray(self.grid(self.present).all(axis=2))

    def grid(self, slots: NDArray[Item]) -> NDArray[Item]:
        """Any array with an entry for each slot, as time x source x packet of a frame.

        Where `packets=` has cut the last time short, it is a copy that ends in zeros.
        """
        if len(slots) != len(self):
            raise ValueError(f"the block has {len(self)} slots, and this array has {len(slots)}")
        width = self.sources * self.packets_per_frame
        if lacking := -len(self) % width:
            slots = np.concatenate([slots, np.zeros((lacking, *slots.shape[1:]), slots.dtype)])
        return slots.reshape(
            len(slots) // width, self.sources, self.packets_per_frame, *slots.shape[1:]
        )

    def packet(self, slot: int) -> NDArray[np.uint8] | None:
        """One payload at its true length, not copied, or None if it was lost."""
        packet = self._native.packet(self._index(slot))
        return None if packet is None else np.asarray(packet)

    def items(self, slot: int) -> dict[int, int]:
        """The immediate items of the SPEAD heap that a slot is part of, by their ids."""
        return dict(self._native.items(self._index(slot)))

    def _index(self, slot: int) -> int:
        if not -len(self) <= slot < len(self):
            raise IndexError(f"there is no slot {slot} in a block of {len(self)}")
        return int(slot) % len(self)

    def tobytes(self) -> bytes:
        """This block's part of the file that `rawlane recv` writes."""
        return self._native.written()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.payload, dtype=dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`payload`, not copied. DLPack before 1.0 cannot say read-only, and so gets a copy."""
        if copy is None and (max_version is None or max_version[0] < 1):
            return self.payload.copy().__dlpack__(stream=stream, dl_device=dl_device)
        return self.payload.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.payload.__dlpack_device__()
