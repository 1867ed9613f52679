"""The network interface of a receiver or sender of datagrams or frames."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """An interface as it was when it was opened, and the back end that serves it."""

    interface: str
    mac: bytes
    addresses: list[str]
    mtu: int
    backend: str
    backend_reason: str | None
    """Where `auto` picked the back end: why not a faster one."""
