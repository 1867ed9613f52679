"""Heaps with known bytes, through spead2's verbs sender and reader.

spead_stream.py send|recv|write|capture COUNT LENGTH

Each heap is one packet to 239.1.2.3:5000: 48 bytes of header, with the heap's number in bytes 10 to
15, and then one item. `write` gives the items alone, and `capture` a pcap file of the packets.
"""

import random
import struct
import sys

import spead2
import spead2.recv
import spead2.send

ENDPOINTS = [("239.1.2.3", 5000)]
INTERFACE = "192.0.2.1"
ITEM = 0x1000
BATCH = 200

mode, count, length = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
numbers = range(1, count + 1)
pool = spead2.ThreadPool()
config = spead2.send.StreamConfig(max_packet_size=8192, max_heaps=BATCH)


def item(number):
    return random.Random(number).randbytes(length)


def heap_of(number):
    heap = spead2.send.Heap(spead2.Flavour(4, 64, 48, 0))
    value = memoryview(item(number))
    heap.add_item(spead2.Item(ITEM, "x", "", (length,), dtype="u1", value=value))
    return spead2.send.HeapReference(heap, cnt=number)


def send(stream, some):
    stream.send_heaps([heap_of(number) for number in some], spead2.send.GroupMode.SERIAL)


if mode == "write":
    sys.stdout.buffer.writelines(map(item, numbers))
elif mode == "capture":
    sys.stdout.buffer.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
    for number in numbers:
        stream = spead2.send.BytesStream(pool, config)
        send(stream, [number])
        packet = stream.getvalue()
        addresses = bytes([192, 0, 2, 9, 239, 1, 2, 3])
        ip = struct.pack(">BxHIBBH8s", 0x45, 28 + len(packet), 0, 1, 17, 0, addresses)
        frame = ip + struct.pack(">HHHH", 1234, 5000, 8 + len(packet), 0) + packet
        sys.stdout.buffer.write(struct.pack("<IIII", 0, 0, len(frame), len(frame)) + frame)
elif mode == "send":
    verbs = spead2.send.UdpIbvConfig(endpoints=ENDPOINTS, interface_address=INTERFACE)
    stream = spead2.send.UdpIbvStream(pool, config, verbs)
    for first in range(0, count, BATCH):
        send(stream, numbers[first : first + BATCH])
else:
    stream = spead2.recv.Stream(pool, ring_config=spead2.recv.RingStreamConfig(heaps=count))
    verbs = spead2.recv.UdpIbvConfig(
        endpoints=ENDPOINTS, interface_address=INTERFACE, buffer_size=4 << 20
    )
    stream.add_udp_ibv_reader(verbs)
    print("ready", flush=True)
    for number in numbers:
        heap = stream.get()
        (found,) = heap.get_items()
        assert (heap.cnt, found.id, bytes(found)) == (number, ITEM, item(number)), number
    stream.stop()
