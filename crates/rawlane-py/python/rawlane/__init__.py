"""Receives and sends fast sequenced UDP streams, and accounts for every packet.

with rawlane.Receiver("udp://239.1.2.1:6000", format="rtp") as receiver:
    for block in receiver:
        process(block.payload[block.present])
print(receiver.report()["lost"])
"""

import importlib
from typing import TYPE_CHECKING

from . import _native

__all__ = ["Block", "Receiver", "ReceiverOptions", "Sender", "SenderOptions"]
__version__ = _native.VERSION

if TYPE_CHECKING:
    from ._block import Block
    from ._options import ReceiverOptions, SenderOptions
    from ._receiver import Receiver
    from ._sender import Sender
else:
    # The command lives here too, and must not import NumPy: that starts threads, and a process
    # with threads cannot enter the user namespace that `rawlane sim` needs.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rawlane' has no attribute {name!r}")
        home = "options" if name.endswith("Options") else name.lower()
        found = globals()[name] = getattr(importlib.import_module(f"rawlane._{home}"), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
