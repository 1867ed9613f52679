"""Sixteen spead2 senders, each to a group of its own: antennas.py FIRST_HEAP HEAPS

A heap has a timestamp, an antenna and 4 KiB of samples. Antenna 5 starts late. Antenna 11 falls
silent, and comes back as a new process would: from another port, with descriptors and a new count.
"""

import struct
import sys

import spead2
import spead2.send

ANTENNAS, STEP, HEAP_BYTES = 16, 524_288, 4096
LATE, REBOOTING = 5, 11
FLAVOUR = spead2.Flavour(4, 64, 48, 0)

first, heaps = map(int, sys.argv[1:])
pool = spead2.ThreadPool()


def boot(antenna):
    config = spead2.send.StreamConfig(max_packet_size=64 + 1024, rate=0)
    address = [(f"239.10.0.{antenna}", 7148)]
    stream = spead2.send.UdpStream(pool, address, config, ttl=1, interface_address="192.0.2.2")
    items = spead2.send.ItemGroup(flavour=FLAVOUR)
    items.add_item(0x1600, "timestamp", "", (), format=[("u", 48)])
    items.add_item(0x4101, "antenna", "", (), format=[("u", 48)])
    items.add_item(0x4300, "samples", "", (HEAP_BYTES,), dtype="u1")
    stream.send_heap(items.get_heap(descriptors="all", data="none"))
    return stream, items


senders = {}
for index in range(heaps):
    if index == heaps // 2:
        del senders[REBOOTING]
    for antenna in range(ANTENNAS):
        if antenna == LATE and index < heaps // 4:
            continue
        if antenna == REBOOTING and heaps // 2 <= index < heaps // 2 + 40:
            continue
        if antenna not in senders:
            senders[antenna] = boot(antenna)
        stream, items = senders[antenna]
        items["timestamp"].value = (first + index) * STEP
        items["antenna"].value = antenna
        words = struct.pack(">II", first + index, antenna) * (HEAP_BYTES // 8)
        items["samples"].value = memoryview(words)
        heap = items.get_heap(descriptors="none", data="all")
        heap.repeat_pointers = True
        stream.send_heap(heap)

# At the interpreter's exit the pool's thread may go first, and a stream then waits for it for ever.
senders.clear()
del stream
