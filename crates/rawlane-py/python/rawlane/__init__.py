"""Receives and sends fast sequenced UDP streams, and accounts for every packet.

with rawlane.Receiver("udp://239.1.2.1:6000", format="rtp") as receiver:
    for block in receiver:
        process(block.payload[block.present])
print(receiver.report()["lost"])
"""

import importlib
from typing import TYPE_CHECKING

from . import _native

__all__ = [
    "Batch",
    "Block",
    "DatagramReceiver",
    "DatagramReceiverOptions",
    "DatagramSender",
    "DatagramSenderOptions",
    "Destination",
    "Device",
    "DeviceArray",
    "Filter",
    "FrameReceiver",
    "FrameReceiverOptions",
    "FrameSender",
    "FrameSenderOptions",
    "GapEvent",
    "Memory",
    "Mover",
    "Receiver",
    "ReceiverOptions",
    "Recorder",
    "RecorderOptions",
    "Sender",
    "SenderOptions",
]
__version__ = _native.VERSION

if TYPE_CHECKING:
    from ._batch import Batch
    from ._block import Block
    from ._bursts import DatagramSender, FrameSender
    from ._device import Device
    from ._dlpack import DeviceArray
    from ._lanes import DatagramReceiver, FrameReceiver
    from ._memory import Memory, Mover
    from ._native import Destination
    from ._options import (
        DatagramReceiverOptions,
        DatagramSenderOptions,
        Filter,
        FrameReceiverOptions,
        FrameSenderOptions,
        ReceiverOptions,
        RecorderOptions,
        SenderOptions,
    )
    from ._receiver import GapEvent, Receiver
    from ._recorder import Recorder
    from ._sender import Sender
else:
    # The command lives here too, and must not import NumPy: that starts threads, and a process
    # with threads cannot enter the user namespace that `rawlane sim` needs.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rawlane' has no attribute {name!r}")
        homes = {
            "DatagramReceiver": "lanes",
            "DatagramSender": "bursts",
            "Destination": "native",
            "DeviceArray": "dlpack",
            "Filter": "options",
            "FrameReceiver": "lanes",
            "FrameSender": "bursts",
            "GapEvent": "receiver",
            "Mover": "memory",
        }
        home = "options" if name.endswith("Options") else homes.get(name, name.lower())
        found = globals()[name] = getattr(importlib.import_module(f"rawlane._{home}"), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
