"""Memory of the user's own, on a GPU or pinned on the host."""

import operator
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol

from . import _native
from ._dlpack import HOST_TYPES, Device, Extent, extent_of
from ._log import LOGGER


class Event(Protocol):
    """As CuPy and PyTorch have them."""

    def synchronize(self) -> object: ...


class Mover(Protocol):
    """Your own copies and fill in device memory, where the card has no RoCE.

    The receiver's thread calls them. They take effect in order, and only `read` and `flush` have to
    wait for that. `flush` also makes what the card has written visible on the device.
    """

    def write(self, to: int, data: bytes, /) -> object: ...
    def copy(self, to: int, source: int, size: int, /) -> object: ...
    def fill(self, to: int, byte: int, size: int, /) -> object: ...
    def read(self, source: int, size: int, /) -> bytes: ...
    def flush(self) -> object: ...


@dataclass(frozen=True)
class Claim:
    """What the native half needs. It keeps `owner` until the card and all blocks are done."""

    owner: "_Owner"
    address: int
    size: int
    is_on_device: bool
    dmabuf: tuple[int, int] | None
    mover: Mover | None


@dataclass(frozen=True, eq=False)
class _Owner:
    extent: Extent
    returns: "_Returns | None"


# Those of receivers. Two `Memory` objects may have the same bytes.
_RECEIVING: weakref.WeakSet[_Owner] = weakref.WeakSet()


class Memory:
    """An array of yours for payloads to lie in: a GPU's, or pinned or any other host memory.

    `array` is anything with DLPack or a buffer, in one piece. On a GPU, `dmabuf` is the descriptor
    of a dma-buf that has it from `offset` on, and stays open until a receiver or sender has the
    memory. Without one, the card needs `nvidia-peermem`.

    `record_event` gives an event behind all work that has been queued so far, as `stream.record` of
    CuPy and `stream.record_event` of PyTorch do. It is called when the last array of a block is
    dropped, and the block is used again only after that event. A sender waits for one before it
    sends.
    """

    def __init__(
        self,
        array: Any,
        /,
        *,
        dmabuf: int | None = None,
        offset: int = 0,
        record_event: Callable[[], Event] | None = None,
        mover: Mover | None = None,
    ) -> None:
        self._extent = extent_of(array)
        if not self.is_on_device and (dmabuf is not None or mover is not None):
            raise ValueError("this is host memory, which takes no dmabuf= or mover=")
        if offset < 0 or (offset and dmabuf is None):
            raise ValueError("offset= counts the bytes of dmabuf= before the array")
        if record_event is not None and not callable(record_event):
            raise TypeError("record_event= is a function, such as stream.record of CuPy")
        self._dmabuf = None if dmabuf is None else (operator.index(dmabuf), offset)
        self._record_event, self._mover = record_event, mover
        self._returns: _Returns | None = None

    def __repr__(self) -> str:
        return f"<rawlane.Memory of {self.size} bytes at {self.address:#x} on {self.device}>"

    @property
    def address(self) -> int:
        return self._extent.address

    @property
    def size(self) -> int:
        """In bytes."""
        return self._extent.size

    @property
    def device(self) -> Device:
        """DLPack's type of device and its number, as the array gave them."""
        return self._extent.device

    @property
    def is_on_device(self) -> bool:
        """Whether the CPU keeps out of it."""
        return self.device[0] not in HOST_TYPES

    def _claim(self) -> Claim:
        if self.is_on_device and self._record_event is None:
            raise ValueError(
                "the card must keep out of bytes that a kernel still uses; give the memory "
                "record_event=stream.record for CuPy, or stream.record_event for PyTorch"
            )
        owner = _Owner(self._extent, self._returns)
        return Claim(owner, self.address, self.size, self.is_on_device, self._dmabuf, self._mover)

    def _claim_to_receive(self) -> Claim:
        if self._returns is None and self._record_event is not None:
            self._returns = _Returns(self._record_event)
        for returns in [owner.returns for owner in self._receiving() if owner.returns]:
            returns.wait()
        _native.drop_released()
        if self._receiving():
            raise ValueError("another receiver has this memory; close it, and drop its blocks")
        claim = self._claim()
        _RECEIVING.add(claim.owner)
        return claim

    def _receiving(self) -> list[_Owner]:
        return [owner for owner in list(_RECEIVING) if owner.extent.overlaps(self._extent)]

    def _has(self, part: Extent) -> bool:
        return self.address <= part.address <= self.address + self.size - part.size

    def _wait_for_work(self) -> None:
        if self._record_event is not None:
            self._record_event().synchronize()

    def _watch(self, block: _native.Block) -> None:
        """Keeps the block's memory past its last array, until the work on it is done."""
        if self._returns is not None:
            weakref.finalize(block, self._returns.add, block.again()).atexit = False


class _Returns:
    """A thread that holds dropped blocks until their events."""

    def __init__(self, record_event: Callable[[], Event]) -> None:
        self._record_event, self._process = record_event, os.getpid()
        # Finalizers put into it, which only this kind of queue allows.
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        name = "rawlane-returns"
        threading.Thread(target=_serve, args=[self._jobs], name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def add(self, block: _native.Block) -> None:
        if os.getpid() == self._process:
            event = _keeping(block, self._record_event)
            self._jobs.put(lambda: event and _keeping(block, event.synchronize))

    def wait(self) -> None:
        is_done = threading.Event()
        self._jobs.put(is_done.set)
        is_done.wait()


def _serve(jobs: SimpleQueue[Callable[[], object] | None]) -> None:
    while job := jobs.get():
        job()
        del job


_KEPT: list[_native.Block] = []


def _keeping(block: _native.Block, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception:  # noqa: BLE001
        _KEPT.append(block)
        LOGGER.exception("a block is not used again, as its event failed")
        return None
