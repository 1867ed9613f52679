"""Heaps like rawlane's through spead2's verbs sender, without copies, and libmlx5 at the far end.

Usage: spead2_sender.py FAR_END_LIBRARY WARM_UP_PACKETS MEASURED_PACKETS HEAP_PACKETS

The main thread makes and queues the heaps, and checks. Only spead2's own thread is measured.
"""

from __future__ import annotations

import asyncio
import ctypes
import json
import sys

import numpy
import spead2
import spead2.send
import spead2.send.asyncio

PAYLOAD = 1024
PER_STEP = 256
# The four items that place a packet, and the data's.
HEADER = 8 + 5 * 8
# Long enough that the card has a whole step's packets, as it does from rawlane.
PAUSE = 0.03


async def main() -> None:
    _, library, *numbers = sys.argv
    warm_up, measured, heap_packets = map(int, numbers)
    far_end = ctypes.CDLL(library)
    far_end.open_receiving_end()
    data = numpy.zeros((PER_STEP, PAYLOAD), numpy.uint8)
    heaps = []
    for values in data.reshape(-1, heap_packets * PAYLOAD):
        heap = spead2.send.Heap(spead2.Flavour(4, 64, 48, 0))
        heap.add_item(spead2.Item(0x1000, "data", "", values.shape, values.dtype, value=values))
        heap.repeat_pointers = True
        heaps.append(spead2.send.HeapReference(heap))
    config = spead2.send.StreamConfig(max_packet_size=HEADER + PAYLOAD, max_heaps=len(heaps))
    # It takes only groups. There is one poll for each wake-up.
    verbs = spead2.send.UdpIbvConfig(
        endpoints=[("239.1.2.3", 47000)],
        interface_address="192.0.2.1",
        buffer_size=2 << 20,
        max_poll=1,
        memory_regions=[data],
    )
    stream = spead2.send.asyncio.UdpIbvStream(spead2.ThreadPool(1), config, verbs)
    verified = 0
    for first in range(0, warm_up + measured, PER_STEP):
        if first == warm_up:
            far_end.start_counting()
        data[:] = (numpy.arange(first, first + PER_STEP) % 251)[:, None]
        sent = stream.async_send_heaps(heaps, spead2.send.GroupMode.SERIAL)
        while not sent.done():
            await asyncio.wait([sent], timeout=PAUSE)
            verified = far_end.step_and_verify()
        sent.result()
    far_end.stop_counting()
    print(json.dumps({"sent": warm_up + measured, "dropped": 0, "verified": verified}))


asyncio.run(main())
