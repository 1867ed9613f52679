"""The mlx5 back end on the software NIC, beside DPDK, spead2 and libmlx5."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from . import tools
from .results import Figure, Result, take_turns
from .simulated import COUNTED, Job, Simulator

PACKAGES = ("rawlane-bench-mlx5", "rawlane-cli")
NEEDS_SPEAD2 = True
TIMED_ROUNDS = 7

# The card's settings. Both sides of a case get the same, and use what it offers if they can.
Nic = tuple[str, ...]
UNCOMPRESSED = ("--without", "compression")
COMPRESSED = ("--cqe-block", "32")
NO_EMPW = ("--without", "compression,empw")
CX4 = ("--nic", "cx4")


@dataclass(frozen=True)
class Case:
    name: str
    side: str
    ours: Job
    # By name. The one with the best figure is reported.
    peers: Mapping[str, Job] = field(default_factory=dict)

    @property
    def jobs(self) -> list[Job]:
        return [self.ours, *self.peers.values()]


def rawlane(level: str, nic: Nic, queue: str = "plain", loss_percent: float = 0) -> Job:
    # Enough for a few losses.
    counted = COUNTED * (2 if 0 < loss_percent < 0.1 else 1)
    return Job("rawlane", (level, queue, str(loss_percent / 100)), nic, counted)


def dpdk(name: str, side: str, nic: Nic, burst_function: str) -> dict[str, Job]:
    return {f"DPDK ({name})": Job("dpdk", (side, burst_function), ("--dpdk", *nic))}


def spead2(nic: Nic, heap_packets: int) -> dict[str, Job]:
    name = f"spead2 (verbs, heaps of {heap_packets})"
    return {name: Job("spead2", (str(heap_packets),), nic)}


def libmlx5(side: str, nic: Nic) -> dict[str, Job]:
    names = {"receive": ("ibv_poll_cq", "ibv_start_poll"), "send": ("ibv_post_send", "ibv_wr_send")}
    return {
        f"libmlx5 ({name})": Job("libmlx5", (calls,), nic)
        for name, calls in zip(names[side], ("classic", "extended"), strict=True)
    }


def frames_rx(name: str, nic: Nic) -> Case:
    return Case(name, "receive", rawlane("frames", nic), dpdk("vector", "receive", nic, "Vector"))


def blocks_rx(name: str, nic: Nic, heap_packets: int = 16) -> Case:
    return Case(name, "receive", rawlane("blocks", nic), spead2(nic, heap_packets))


def beside_dpdk_send(name: str, level: str, nic: Nic) -> Case:
    if nic == NO_EMPW:
        peer = dpdk("no eMPW, fast free", "send", nic, "No MPW")
    else:
        peer = dpdk("eMPW, fast free", "send", nic, "Enhanced MPW")
    return Case(name, "send", rawlane(level, nic), peer)


def beside_libmlx5(name: str, side: str, nic: Nic) -> Case:
    return Case(name, side, rawlane("blocks", nic), libmlx5(side, nic))


def counted_cases() -> Iterator[Case]:
    yield frames_rx("frames-rx", UNCOMPRESSED)
    yield frames_rx("frames-rx-compressed", COMPRESSED)
    yield blocks_rx("blocks-rx", UNCOMPRESSED)
    yield blocks_rx("blocks-rx-compressed", COMPRESSED)
    yield blocks_rx("blocks-rx-large-heaps", UNCOMPRESSED, heap_packets=1024)
    yield beside_dpdk_send("frames-tx", "frames", UNCOMPRESSED)
    yield beside_dpdk_send("frames-tx-no-empw", "frames", NO_EMPW)
    yield beside_dpdk_send("blocks-tx", "blocks", NO_EMPW)
    yield beside_libmlx5("blocks-rx-libmlx5", "receive", UNCOMPRESSED)
    yield beside_libmlx5("blocks-tx-libmlx5", "send", UNCOMPRESSED)
    yield beside_libmlx5("blocks-tx-cx4-libmlx5", "send", CX4)
    for percent in (0.01, 0.1, 1):
        aimed, copied = (rawlane("blocks", UNCOMPRESSED, q, percent) for q in ("plain", "striding"))
        peer = {"plain copying (our striding queue)": copied}
        yield Case(f"blocks-rx-loss-{percent}%", "receive", aimed, peer)
    for level in ("blocks", "frames", "datagrams"):
        for queue in ("plain", "interleaved", "striding", "verbs"):
            yield Case(f"{level}-rx-{queue}", "receive", rawlane(level, UNCOMPRESSED, queue))
    yield Case("datagrams-tx", "send", rawlane("datagrams", UNCOMPRESSED))


def timed_cases() -> Iterator[Case]:
    yield frames_rx("frames-rx-time", UNCOMPRESSED)
    yield frames_rx("frames-rx-time-compressed", COMPRESSED)
    yield beside_dpdk_send("frames-tx-time", "frames", UNCOMPRESSED)
    yield beside_libmlx5("blocks-rx-time-libmlx5", "receive", UNCOMPRESSED)
    yield beside_libmlx5("blocks-tx-time-libmlx5", "send", UNCOMPRESSED)


def count(simulator: Simulator) -> Iterator[Result]:
    cases = list(counted_cases())
    counts = simulator.count_all(job for case in cases for job in case.jobs)
    for case in cases:
        peers = [(counts[job][case.side], name) for name, job in case.peers.items()]
        peer, name = min(peers) if peers else (None, None)
        yield Result(case.name, "instructions", counts[case.ours][case.side], peer, name)


def time(simulator: Simulator) -> Iterator[Result]:
    cases = list(timed_cases())
    runs = {job: functools.partial(simulator.nanoseconds, job) for c in cases for job in c.jobs}
    samples = take_turns(runs, TIMED_ROUNDS)
    for case in cases:
        figures = {job: Figure.of([ns[case.side] for ns in samples[job]]) for job in case.jobs}
        _, name = min((figures[job].median, name) for name, job in case.peers.items())
        yield Result.timed(case.name, "ns", figures[case.ours], figures[case.peers[name]], name)


def count_ours(simulator: Simulator) -> dict[str, float]:
    """Our instructions a packet in each case. It needs no peer."""
    cases = list(counted_cases())
    counts = simulator.count_all(case.ours for case in cases)
    return {case.name: counts[case.ours][case.side] for case in cases}


def run() -> list[Result]:
    simulator = Simulator(tools.program("rawlane"))
    return [*count(simulator), *time(simulator)]
