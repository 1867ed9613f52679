"""What every receiver offers for waiting: iteration, time-outs and asyncio."""

import asyncio
import threading
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Generic, Self, TypeVar

from ._native import Timeout

Item = TypeVar("Item")

# Held blocks that starve a stream do not make its descriptor readable, and must still be noticed.
LONGEST_SLEEP = 1.0


def limit_of(timeout: float | None) -> timedelta | None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"a timeout is 0 or more seconds, not {timeout}")
    return None if timeout is None else timedelta(seconds=min(timeout, threading.TIMEOUT_MAX))


class Receiving(ABC, Generic[Item]):
    """Gives `with`, `for` and `async for` to a class that can `recv`."""

    @abstractmethod
    def recv(self, timeout: float | None = None) -> Item | None: ...

    @abstractmethod
    def fileno(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        item = self.recv()
        if item is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        # A stream that is always ready must leave other tasks their turn.
        await asyncio.sleep(0)
        while True:
            try:
                item = self.recv(0)
            except Timeout:
                await _readable(self.fileno())
                continue
            if item is None:
                raise StopAsyncIteration
            return item


async def _readable(descriptor: int) -> None:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, woken.set)
    timer = loop.call_later(LONGEST_SLEEP, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
