"""spead2's side of the cases. Python only sets it up; the work is done on spead2's own thread.

spead2_peer.py CALLBACKS place FILE PAYLOAD            a pass for each line: "cached" or "streamed"
spead2_peer.py CALLBACKS receive ADDRESS PAYLOAD KEPT_BYTES WAY    until its input ends
spead2_peer.py CALLBACKS drain PORT_OFFSET THREADS     as many packets in all as each line says
spead2_peer.py CALLBACKS send ADDRESS PAYLOAD          about as many packets as each line asks for
"""

from __future__ import annotations

import collections
import ctypes
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

import numpy
import spead2
import spead2.recv
import spead2.send

HEADER = 40
PORT = 9000
HEAP_PACKETS = 64
CHUNK_BYTES = 4 << 20
OPEN_CHUNKS = 2
SENDERS = 16
SO_RCVBUFFORCE = 33
COPIES = {"cached": spead2.MEMCPY_STD, "streamed": spead2.MEMCPY_NONTEMPORAL}


def answer(**figures: int) -> None:
    print(json.dumps(figures), flush=True)


class Chunks:
    """Makes chunk streams for one payload size, and checks what they deliver."""

    def __init__(self, callbacks: str, payload: int, count: int) -> None:
        self.library, size = ctypes.CDLL(callbacks), ctypes.c_size_t
        self.library.count_right.argtypes = [ctypes.c_void_p, size, size, size]
        self.payload, self.packets = payload, CHUNK_BYTES // payload
        size.in_dll(self.library, "heap_bytes").value = HEAP_PACKETS * payload
        size.in_dll(self.library, "chunk_heaps").value = self.packets // HEAP_PACKETS
        # numpy asks for huge pages.
        self.memory = numpy.ones((count, CHUNK_BYTES), numpy.uint8)
        before = set(os.listdir("/proc/self/task"))
        self.pool = spead2.ThreadPool(1)
        (self.thread,) = map(int, set(os.listdir("/proc/self/task")) - before)

    def config(self, open_chunks: int) -> Any:
        new_capsule = ctypes.pythonapi.PyCapsule_New
        new_capsule.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
        new_capsule.restype = ctypes.py_object
        place = (new_capsule(self.library.place, b"void (void *, size_t)", None),)
        return spead2.recv.ChunkStreamConfig(
            items=[spead2.HEAP_CNT_ID], max_chunks=open_chunks, place=place
        )

    def rings(self) -> list[Any]:
        return [spead2.recv.ChunkRingbuffer(len(self.memory)) for _ in ("data", "free")]

    def give_chunks(self, stream: Any) -> Any:
        for data in self.memory:
            present = numpy.zeros(self.packets // HEAP_PACKETS, numpy.uint8)
            stream.add_free_chunk(spead2.recv.Chunk(data=data, present=present))
        return stream

    def stream(self, way: str) -> Any:
        heaps = spead2.recv.StreamConfig(max_heaps=1, memcpy=COPIES[way])
        config = self.config(OPEN_CHUNKS)
        return self.give_chunks(
            spead2.recv.ChunkRingStream(self.pool, heaps, config, *self.rings())
        )

    def verify(self, chunks: Iterable[Any]) -> int:
        return sum(
            self.library.count_right(
                chunk.data.ctypes.data, chunk.chunk_id * self.packets, self.packets, self.payload
            )
            for chunk in chunks
            if chunk.present.all()
        )

    def cpu_ns(self) -> int:
        # The kernel's name for a thread's CPU clock.
        return time.clock_gettime_ns(~self.thread << 3 | 6)


def place(callbacks: str, path: str, payload: int) -> None:
    packets = numpy.fromfile(path, numpy.uint8)
    count = len(packets) // (HEADER + payload)
    chunks = Chunks(callbacks, payload, count * payload // CHUNK_BYTES)
    answer()
    for line in sys.stdin:
        stream = chunks.stream(line.strip())
        start = chunks.cpu_ns()
        stream.add_buffer_reader(packets)
        # A consumer that waited for each chunk would cost spead2's thread a wake-up.
        while not stream.data_ringbuffer.full():
            time.sleep(0.01)
        spent = chunks.cpu_ns() - start
        verified = chunks.verify(stream.data_ringbuffer)
        stream.stop()
        chunks.memory.fill(0)
        answer(cpu_ns=spent, packets=count, verified=verified)


def receive(callbacks: str, address: str, payload: int, kept_bytes: int, way: str) -> None:
    most_kept = kept_bytes // CHUNK_BYTES
    chunks = Chunks(callbacks, payload, most_kept + 2 * OPEN_CHUNKS + 2)
    stream = chunks.stream(way)
    kept: collections.deque[Any] = collections.deque()

    def consume() -> None:
        for chunk in stream.data_ringbuffer:
            kept.append(chunk)
            if len(kept) > most_kept:
                stream.add_free_chunk(kept.popleft())

    consumer = threading.Thread(target=consume)
    consumer.start()
    stream.add_udp_reader(PORT, buffer_size=4 << 20, bind_hostname=address)
    answer(thread=chunks.thread)
    sys.stdin.read()
    stream.data_ringbuffer.stop()
    consumer.join()
    stream.stop()
    stats = stream.stats
    is_whole = stats["incomplete_heaps_evicted"] == stats["too_old_heaps"] == 0
    answer(received=stats["packets"] * is_whole, verified=chunks.verify(kept))


def drain(callbacks: str, port_offset: int, threads: int) -> None:
    """The group's window is as long as rawlane's, and it waits for a thread that lags."""
    open_chunks = SENDERS * 2048 * 1024 // CHUNK_BYTES
    chunks = Chunks(callbacks, 1024, 4 * open_chunks)
    lossless = spead2.recv.ChunkStreamGroupConfig.EvictionMode.LOSSLESS
    config = spead2.recv.ChunkStreamGroupConfig(max_chunks=open_chunks, eviction_mode=lossless)
    group = chunks.give_chunks(spead2.recv.ChunkStreamRingGroup(config, *chunks.rings()))
    each = SENDERS // threads
    for thread in range(threads):
        heaps = spead2.recv.StreamConfig(max_heaps=2 * each)
        stream = group.emplace_back(spead2.ThreadPool(1), heaps, chunks.config(open_chunks // 2))
        for sender in range(thread * each, (thread + 1) * each):
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
                port.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
                port.bind(("127.0.0.1", PORT + port_offset + sender))
                stream.add_udp_reader(port)
    answer()
    for line in sys.stdin:
        while (packets := sum(stream.stats["packets"] for stream in group)) < int(line):
            while group.data_ringbuffer.qsize():
                group.add_free_chunk(group.data_ringbuffer.get())
            time.sleep(0.0005)
        faults = ("incomplete_heaps_evicted", "too_old_heaps")
        answer(placed=packets - sum(stream.stats[name] for stream in group for name in faults))


def send(address: str, payload: int) -> None:
    config = spead2.send.StreamConfig(max_packet_size=HEADER + payload, rate=0)
    stream = spead2.send.UdpStream(spead2.ThreadPool(1), [(address, PORT)], config)
    heap = spead2.send.Heap(spead2.Flavour(4, 64, 48, 0))
    # The item's pointer takes eight bytes of the first packet.
    data = numpy.ones(CHUNK_BYTES - 8, numpy.uint8)
    heap.add_item(spead2.Item(0x1000, "data", "", data.shape, data.dtype, value=data))
    answer()
    for line in sys.stdin:
        heaps = int(line) * payload // CHUNK_BYTES
        start = time.process_time_ns()
        for _ in range(heaps):
            stream.send_heap(heap)
        answer(cpu_ns=time.process_time_ns() - start, packets=heaps * CHUNK_BYTES // payload)


def main() -> None:
    match sys.argv[1:]:
        case [callbacks, "place", path, payload]:
            place(callbacks, path, int(payload))
        case [callbacks, "receive", address, payload, kept_bytes, way]:
            receive(callbacks, address, int(payload), int(kept_bytes), way)
        case [callbacks, "drain", port_offset, threads]:
            drain(callbacks, int(port_offset), int(threads))
        case [_, "send", address, payload]:
            send(address, int(payload))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
