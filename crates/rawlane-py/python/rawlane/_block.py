"""A block as NumPy arrays."""

import json
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dlpack import CPU, Device, DeviceArray, moved_to
from ._memory import Memory

Item = TypeVar("Item", bound=np.generic)


class Block:
    """The payloads of consecutive keys, with a slot for each key, present or lost.

    Its arrays are read-only. Each one, and each view of one, keeps the block's memory from being
    used again, so keep a `copy()` of what you need for long.

    In device memory, `device_payload` and `device_frames` stand for `payload` and `frames`.
    """

    def __init__(self, native: _native.Block, memory: Memory | None = None) -> None:
        self._native, self._device = native, CPU
        self._is_on_device = memory is not None and memory.is_on_device
        if memory is not None:
            memory._watch(native)
            # On the host, a block whose packets are all lost lies elsewhere.
            if 0 <= native.address - memory.address < memory.size:
                self._device = memory.device

    def __len__(self) -> int:
        return self._native.slots

    def __repr__(self) -> str:
        present = np.count_nonzero(self.present)
        return (
            f"<rawlane.Block from key {self.first_key}: {present} of {len(self)} slots present, "
            f"{self._native.payload_len} bytes each>"
        )

    @property
    def first_key(self) -> int:
        """The first slot's key. Keys keep rising where the counter wraps."""
        return self._native.first_key

    @property
    def segment(self) -> int:
        """An index into the report's `segments`. All blocks of a segment have one shape."""
        return self._native.segment

    @property
    def segment_cause(self) -> str:
        """Why that segment began, as the report's `cause` says."""
        return self._native.segment_cause

    @property
    def follows_miss(self) -> bool:
        """For shm://NAME: whether this process has missed blocks just before this one."""
        return self._native.follows_miss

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
        self._check_on_host("payload")
        return np.asarray(self._native.payload())

    @cached_property
    def arrays(self) -> list[NDArray[np.uint8]]:
        """Each array of `pattern=` as slot x byte, not copied. The first is `payload`."""
        self._check_on_host("arrays")
        return [np.asarray(array) for array in self._native.arrays()]

    @property
    def device_arrays(self) -> list[DeviceArray]:
        """`arrays` in device memory, for `from_dlpack`."""
        places = self._native.array_places()
        return [self._on_device(at, (len(self), row_len), (row_len, 1)) for at, row_len in places]

    @property
    def device_payload(self) -> DeviceArray:
        """`payload` in device memory, for `from_dlpack`. The block itself does for that too."""
        return self.device_arrays[0]

    @property
    def device_frames(self) -> DeviceArray:
        """`frames` in device memory, where that needs no copy."""
        slot_len, packets = self._native.payload_len, self.packets_per_frame
        times, lacking = divmod(len(self), self.sources * packets)
        if lacking or self._native.usual_len(0) < slot_len:
            raise ValueError(
                "these frames are not whole and in one piece; cut them from device_payload"
            )
        size = (packets - 1) * slot_len + self._native.usual_len(packets - 1)
        pitch = packets * slot_len
        strides = (self.sources * pitch, pitch, 1)
        return self._on_device(self._native.address, (times, self.sources, size), strides)

    def _on_device(
        self, address: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> DeviceArray:
        if not self._is_on_device:
            raise ValueError("the block is in host memory; use its payload or frames")
        return DeviceArray(address, shape, strides, self._device, self._native)

    def _check_on_host(self, wanted: str) -> None:
        if self._is_on_device:
            raise ValueError(
                f"the CPU cannot read a block in device memory, so it has no {wanted}; give the "
                "block, its device_payload or its device_frames to from_dlpack of CuPy or PyTorch"
            )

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
        self._check_on_host("frames")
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
        # One that is longer than its slot is on the host in any case.
        if packet is None and self.present[slot]:
            self._check_on_host("packet()")
        return None if packet is None else np.asarray(packet)

    def items(self, slot: int) -> dict[int, int]:
        """The immediate items of the SPEAD heap that a slot is part of, by their ids."""
        return dict(self._native.items(self._index(slot)))

    def fields(self, slot: int) -> dict[str, int]:
        """The fields of a slot's header by their names, or none if its packet was lost."""
        return dict(self._native.fields(self._index(slot)))

    def field(self, name: str) -> NDArray[np.uint64]:
        """One of those fields for each slot, or 0 where the packet was lost."""
        values = self._native.field(name)
        if values is None:
            names = ", ".join(self.fields(int(self.present.argmax()))) or "none without a format"
            raise KeyError(f"these headers have no field {name!r}; they have {names}")
        return np.frombuffer(values, np.uint64)

    @cached_property
    def stream_times(self) -> NDArray[np.uint64]:
        """Each slot's time by the stream's own clock, in nanoseconds since 1970, or else 0."""
        return np.frombuffer(self._native.stream_times(), np.uint64)

    @cached_property
    def context(self) -> list[dict[str, Any]]:
        """What each DIFI or VITA 49 source has said of its samples, as the report has it."""
        return list(json.loads(self._native.context()))

    def _index(self, slot: int) -> int:
        if not -len(self) <= slot < len(self):
            raise IndexError(f"there is no slot {slot} in a block of {len(self)}")
        return int(slot) % len(self)

    def tobytes(self) -> bytes:
        """This block's part of the file that `rawlane recv` writes."""
        self._check_on_host("tobytes()")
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
        """`payload`, not copied.

        DLPack before 1.0 cannot say read-only, and so gets a copy of host memory.
        """
        if self._is_on_device:
            return self.device_payload.__dlpack__(
                max_version=max_version, dl_device=dl_device, copy=copy
            )
        is_in_place = dl_device in (None, self._device)
        if is_in_place and self._device != CPU:
            stream = dl_device = None
        if copy is None and (max_version is None or max_version[0] < 1):
            return self.payload.copy().__dlpack__(stream=stream, dl_device=dl_device)
        capsule = self.payload.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )
        return moved_to(self._device, capsule) if is_in_place and not copy else capsule

    def __dlpack_device__(self) -> Device:
        return self._device
