"""Two threads beside one, and beside spead2's chunk stream group.

With two cores, none is left for a sender. So each receiver is stopped while 16 senders fill its
sockets over loopback, and the figure is the time that it then takes to place those packets.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack

from . import tools
from .results import Result, interleaved
from .worker import Worker, ours, spead2

PACKAGES = ("rawlane-bench-host",)
NEEDS_SPEAD2 = True

PORT = 9000
SENDERS = 16
PAYLOAD = 1024
HEAP_PACKETS = 64
# As many as each of our sockets holds by default.
HEAPS_A_ROUND = 24 * SENDERS
ROUNDS = 11


def packet(heap: int, part: int) -> bytes:
    values = (heap, HEAP_PACKETS * PAYLOAD, part * PAYLOAD, PAYLOAD)
    items = (1 << 63 | number << 48 | value for number, value in enumerate(values, 1))
    return struct.pack(">5Q", 0x5304_0206_0000_0004, *items) + bytes(PAYLOAD)


def timed_round(worker: Worker, first_port: int) -> Callable[[], float]:
    sender, heaps = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), 0

    def nanoseconds() -> float:
        nonlocal heaps
        worker.process.send_signal(signal.SIGSTOP)
        os.waitpid(worker.process.pid, os.WUNTRACED)
        for heap in range(heaps, heaps + HEAPS_A_ROUND):
            address = ("127.0.0.1", PORT + first_port + heap % SENDERS)
            for part in range(HEAP_PACKETS):
                sender.sendto(packet(heap, part), address)
        heaps += HEAPS_A_ROUND
        start = time.perf_counter_ns()
        worker.process.send_signal(signal.SIGCONT)
        if worker.ask(heaps * HEAP_PACKETS)["placed"] != heaps * HEAP_PACKETS:
            tools.fail(f"{worker.name} did not do the work")
        return (time.perf_counter_ns() - start) / (HEAPS_A_ROUND * HEAP_PACKETS)

    # The first round is for learning the stream and touching the memory.
    nanoseconds()
    return nanoseconds


def run() -> list[Result]:
    if os.geteuid() != 0:
        tools.fail("the threads group needs root, for its sockets' buffers")
    contenders = [(make, threads) for make in (ours, spead2) for threads in (1, 2)]
    with ExitStack() as stack:
        rounds = {}
        for index, (make, threads) in enumerate(contenders):
            worker = stack.enter_context(Worker(make("drain", index * SENDERS, threads)))
            rounds[make, threads] = timed_round(worker, index * SENDERS)
        figures = interleaved(rounds, ROUNDS)
    peers = {
        "threads-1": (1, figures[spead2, 1], "spead2's chunk stream group, one thread"),
        "threads-2": (2, figures[spead2, 2], "spead2's chunk stream group, two threads"),
        "threads-2-1": (2, figures[ours, 1], "rawlane, one thread"),
    }
    return [
        Result.timed(case, "ns", figures[ours, threads], peer, name)
        for case, (threads, peer, name) in peers.items()
    ]
