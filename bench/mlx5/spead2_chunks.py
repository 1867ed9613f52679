"""rawlane's very packets through spead2's verbs reader into chunks, with libmlx5 at the far end.

Usage: spead2_chunks.py FAR_END_LIBRARY ENCODER WARM_UP_PACKETS MEASURED_PACKETS STREAM HEAP_PACKETS

The main thread sends and checks. Only spead2's own threads are measured.
"""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy
import spead2
import spead2.recv

PAYLOAD = 1024
PER_STEP = 256
# As large as rawlane's blocks.
CHUNK_PACKETS = 2048
CHUNKS = 8
PATIENCE = 30
PLACE_SIGNATURE = b"void (void *, size_t)"


def load_far_end(path: str) -> ctypes.CDLL:
    library, number = ctypes.CDLL(path), ctypes.c_uint64
    library.open_far_end.argtypes = [number, number]
    library.send_step_from.argtypes = [number, ctypes.c_char_p, number]
    library.verify.argtypes = [ctypes.c_void_p, number, number]
    return library


def place_callback(far_end: ctypes.CDLL) -> tuple[object]:
    """In the shape of scipy's LowLevelCallable."""
    new_capsule = ctypes.pythonapi.PyCapsule_New
    new_capsule.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
    new_capsule.restype = ctypes.py_object
    return (new_capsule(far_end.place, PLACE_SIGNATURE, None),)


def listen(far_end: ctypes.CDLL, chunk_heaps: int) -> Any:
    chunks = spead2.recv.ChunkStreamConfig(
        items=[spead2.HEAP_CNT_ID], max_chunks=2, place=place_callback(far_end)
    )
    rings = [spead2.recv.ChunkRingbuffer(CHUNKS) for _ in ("data", "free")]
    config = spead2.recv.StreamConfig(max_heaps=1)
    stream = spead2.recv.ChunkRingStream(spead2.ThreadPool(1), config, chunks, *rings)
    for _ in range(CHUNKS):
        data = numpy.zeros(CHUNK_PACKETS * PAYLOAD, numpy.uint8)
        present = numpy.zeros(chunk_heaps, numpy.uint8)
        stream.add_free_chunk(spead2.recv.Chunk(data=data, present=present))
    # Its smallest ring, of about 1,900 packets, and one poll for each wake-up.
    verbs = spead2.recv.UdpIbvConfig(
        endpoints=[("", 47000)], interface_address="192.0.2.1", buffer_size=2 << 20, max_poll=1
    )
    stream.add_udp_ibv_reader(verbs)
    return stream


def await_packets(stream: Any, count: int) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:
        # First, so that it need not fight for the lock on its statistics.
        time.sleep(0.002)
        if stream.stats["packets"] == count:
            return
        if time.monotonic() > deadline:
            sys.exit(f"spead2 took {stream.stats['packets']} packets of {count}")


def verify_chunks(stream: Any, far_end: ctypes.CDLL) -> Iterator[int]:
    while stream.data_ringbuffer.qsize():
        chunk = stream.data_ringbuffer.get()
        if chunk.present.all():
            first_key = chunk.chunk_id * CHUNK_PACKETS
            yield far_end.verify(chunk.data.ctypes.data, first_key, CHUNK_PACKETS)
        stream.add_free_chunk(chunk)


def main() -> None:
    _, library, encoder, *numbers, name, heap = sys.argv
    (warm_up, measured), heap_packets = map(int, numbers), int(heap)
    total = warm_up + measured
    # A chunk is delivered when a later one needs its place, so two more follow uncounted.
    packets = total + 2 * CHUNK_PACKETS
    frames = subprocess.check_output([encoder, "print", name, str(packets)])
    far_end = load_far_end(library)
    far_end.open_far_end(heap_packets, CHUNK_PACKETS // heap_packets)
    stream = listen(far_end, CHUNK_PACKETS // heap_packets)
    sent = verified = 0
    await_packets(stream, 0)
    for first_key in range(0, packets, PER_STEP):
        if first_key == warm_up:
            far_end.start_counting()
        elif first_key == total:
            far_end.stop_counting()
        sent = min(far_end.send_step_from(first_key, frames, len(frames) // packets), total)
        await_packets(stream, first_key + PER_STEP)
        verified += sum(verify_chunks(stream, far_end))
    stream.stop()
    print(json.dumps({"sent": sent, "dropped": 0, "verified": verified}))


if __name__ == "__main__":
    main()
