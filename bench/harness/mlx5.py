"""The mlx5 back end on the software NIC, beside DPDK, spead2 and libmlx5."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import tools
from .results import Result, interleaved
from .simulated import Count, Job, Simulator

PACKAGES = ("rawlane-bench-mlx5", "rawlane-cli")
NEEDS_SPEAD2 = True
TIMED_ROUNDS = 7
LARGEST_RING = 32_768

# The card's settings. Both sides of a case get the same, and use what it offers if they can.
Nic = tuple[str, ...]
# It offers to compress completions, as a real one does, but its bus is never busy enough.
USUAL: Nic = ("--cqe-block", "1")
# The others compress all in blocks of 32, or some in blocks of random lengths.
CARDS: dict[str, Nic] = {"": USUAL, "-compressed": ("--cqe-block", "32"), "-mixed": ()}
# With blocks of random lengths, the lengths that DPDK's vector code gives do not add up.
DPDK_CARDS = ("", "-compressed")
NO_EMPW = (*USUAL, "--without", "empw")
CX4 = (*USUAL, "--nic", "cx4")

# Those whose headers have one length, by their names in streams.rs.
PRESETS = ("rtp", "st2110-20", "difi", "vita49", "vdif", "vtp", "codif", "sls", "chdr", "gvsp")
# The fewest packets of our video that are whole steps of the card too.
WHOLE_PICTURES = 8 * 4 * 1080
LOSS_PERCENTS = (0.01, 0.1, 1, 10)
# What the receiving threads do while they have the placer.
SERIAL = ("worker::make_room", "worker::Member::hand_over", "worker::Member::plan")


@dataclass(frozen=True)
class Case:
    name: str
    ours: Job
    # By name. The one with the best figure is reported.
    peers: Mapping[str, Job] = field(default_factory=dict)
    # The share of payloads that were copied is a result too.
    shows_copies: bool = False

    @property
    def jobs(self) -> list[Job]:
        return [self.ours, *self.peers.values()]

    def results(self, counts: Mapping[Job, Count]) -> Iterator[Result]:
        """Beside those of its peers that were counted."""
        ours = counts[self.ours]
        peers = [(counts[job].instructions, n) for n, job in self.peers.items() if job in counts]
        peer, name = min(peers) if peers else (None, None)
        yield Result(self.name, "instructions", ours.instructions, peer, name)
        if self.shows_copies:
            yield Result(f"{self.name}-copied", "% copied", ours.percent_copied)


def sending(level: str, nic: Nic = USUAL, *options: str) -> Job:
    return Job("rawlane", "send", ("send", level, *options), nic)


def receiving(level: str, *options: str, nic: Nic = USUAL, rings: int = 1) -> Job:
    words = ("receive", level, *options)
    if level != "blocks":
        return Job("rawlane", "receive", words, nic)
    # Past the learning and the first ring's worth, which is copied. Then whole turns of any ring.
    return Job("rawlane", "receive", words, nic, 2 * LARGEST_RING, rings * LARGEST_RING)


def lossy(percent: float, *options: str) -> Job:
    # Enough for a few losses.
    rings = 2 if percent < 0.1 else 1
    return receiving("blocks", f"lose={round(100 / percent)}", *options, rings=rings)


def dpdk(name: str, side: str, nic: Nic, burst_function: str) -> dict[str, Job]:
    return {f"DPDK ({name})": Job("dpdk", side, (side, burst_function), ("--dpdk", *nic))}


def frames_rx(name: str, nic: Nic) -> Case:
    return Case(name, receiving("frames", nic=nic), dpdk("vector", "receive", nic, "Vector"))


def beside_spead2(name: str, stream: str, heap_packets: int, nic: Nic) -> Case:
    peer = Job("spead2", "receive", (stream, str(heap_packets)), nic)
    ours = receiving("blocks", f"stream={stream}", nic=nic)
    return Case(name, ours, {f"spead2 (verbs, heaps of {heap_packets})": peer})


def beside_dpdk_send(name: str, level: str, nic: Nic) -> Case:
    if nic == NO_EMPW:
        peer = dpdk("no eMPW, fast free", "send", nic, "No MPW")
    else:
        peer = dpdk("eMPW, fast free", "send", nic, "Enhanced MPW")
    return Case(name, sending(level, nic), peer)


def beside_libmlx5(name: str, ours: Job) -> Case:
    names = {"receive": ("ibv_poll_cq", "ibv_start_poll"), "send": ("ibv_post_send", "ibv_wr_send")}
    peers = {
        f"libmlx5 ({function})": Job("libmlx5", ours.side, (calls,), ours.nic)
        for function, calls in zip(names[ours.side], ("classic", "extended"), strict=True)
    }
    return Case(name, ours, peers)


def latency(name: str, until: str = "messages") -> Case:
    """One packet at a time. The peer neither orders nor merges, and has one leg."""
    ours = Job("rawlane", "receive", ("latency", until), USUAL, 1024, 4096)
    peer = replace(ours, program="libmlx5", options=("latency",))
    return Case(name, ours, {"libmlx5 (ibv_start_poll)": peer})


def stream_cases() -> Iterator[Case]:
    for card, nic in CARDS.items():
        yield beside_spead2(f"blocks-rx-spead{card}", "spead", 16, nic)
    yield beside_spead2("blocks-rx-spead-more-items", "spead-more-items", 16, USUAL)
    yield beside_spead2("blocks-rx-spead-large-heaps", "spead-large-heaps", 1024, USUAL)
    for card, nic in CARDS.items():
        yield Case(f"blocks-rx{card}", receiving("blocks", nic=nic))
    yield beside_libmlx5("blocks-rx-libmlx5", receiving("blocks"))
    for stream in (*PRESETS, "vdif-8-threads", "moldudp64"):
        yield Case(f"blocks-rx-{stream}", receiving("blocks", f"stream={stream}"))
    yield Case("blocks-rx-backup", receiving("blocks", "backup"), shows_copies=True)
    yield latency("feed-latency")
    yield latency("feed-latency-return", "return")
    yield latency("feed-latency-block", "block")
    yield Case("blocks-rx-timestamps", receiving("blocks", "timestamps"))
    yield Case("blocks-rx-spead-timestamps", receiving("blocks", "stream=spead", "timestamps"))
    for percent in LOSS_PERCENTS:
        peer = {"plain copying (our striding queue)": lossy(percent, "queue=striding")}
        yield Case(f"blocks-rx-loss-{percent}%", lossy(percent), peer, shows_copies=True)
    yield Case("blocks-rx-spead-loss-0.1%", lossy(0.1, "stream=spead"), shows_copies=True)


def from_senders(stream: str, senders: int, *options: str) -> Job:
    words = ("receive", "blocks", f"stream={stream}", f"senders={senders}", *options)
    # Past the learning, which takes a window of each, and the making of their queues.
    warm_up = max(2 * LARGEST_RING, 3072 * senders) + LARGEST_RING
    job = Job("rawlane", "receive", words, USUAL, warm_up, LARGEST_RING)
    return replace(job, exceeds_queues=senders > 254)


def sender_cases() -> Iterator[Case]:
    for stream, prefix in (("plain", "blocks-rx"), ("spead", "blocks-rx-spead")):
        for senders in (16, 256):
            job = from_senders(stream, senders)
            yield Case(f"{prefix}-senders-{senders}", job, shows_copies=True)
        yield Case(f"{prefix}-senders-16-sparse", from_senders(stream, 16, "waiting=16"))
        threads = from_senders(stream, 16, "waiting=256", "threads=2")
        yield Case(f"{prefix}-serial", replace(threads, also_counted=SERIAL))


def counted_cases() -> Iterator[Case]:
    yield from stream_cases()
    yield from sender_cases()
    for card in DPDK_CARDS:
        yield frames_rx(f"frames-rx{card}", CARDS[card])
    yield Case("frames-rx-mixed", receiving("frames", nic=CARDS["-mixed"]))
    yield Case("datagrams-rx", receiving("datagrams"))
    yield Case("datagrams-rx-compressed", receiving("datagrams", nic=CARDS["-compressed"]))
    for level in ("blocks", "frames", "datagrams"):
        for queue in ("interleaved", "striding", "verbs"):
            yield Case(f"{level}-rx-{queue}", receiving(level, f"queue={queue}"))
    yield beside_dpdk_send("frames-tx", "frames", USUAL)
    yield beside_dpdk_send("frames-tx-no-empw", "frames", NO_EMPW)
    yield beside_dpdk_send("blocks-tx", "blocks", NO_EMPW)
    yield beside_libmlx5("blocks-tx-libmlx5", sending("blocks"))
    yield beside_libmlx5("blocks-tx-cx4-libmlx5", sending("blocks", CX4))
    peer = {"spead2 (verbs, heaps of 16)": Job("spead2-sender", "send", ("16",), USUAL)}
    yield Case("blocks-tx-spead", sending("blocks", USUAL, "stream=spead"), peer)
    for stream in (*PRESETS, "vdif-8-threads", "moldudp64"):
        job = sending("blocks", USUAL, f"stream={stream}")
        if stream == "st2110-20":
            job = replace(job, counted=WHOLE_PICTURES - job.warm_up)
        yield Case(f"blocks-tx-{stream}", job)
    yield Case("datagrams-tx", sending("datagrams"))


def timed_cases() -> Iterator[Case]:
    for card in DPDK_CARDS:
        yield frames_rx(f"frames-rx-time{card}", CARDS[card])
    yield beside_dpdk_send("frames-tx-time", "frames", USUAL)
    yield beside_libmlx5("blocks-rx-time-libmlx5", receiving("blocks"))
    yield beside_libmlx5("blocks-tx-time-libmlx5", sending("blocks"))


def count(simulator: Simulator, with_peers: bool) -> list[Result]:
    # Counts of several threads do not repeat, so they are not among the committed ones.
    cases = [case for case in counted_cases() if with_peers or not case.ours.also_counted]
    counts = simulator.count_all(j for c in cases for j in (c.jobs if with_peers else [c.ours]))
    return [result for case in cases for result in case.results(counts)]


def count_named(simulator: Simulator, names: Sequence[str], profiles: Path) -> Iterator[Result]:
    """Our side alone, one case after another. Each leaves its profile in the folder."""
    cases = {case.name: case for case in counted_cases()}
    for name in names:
        ours = cases[name].ours
        shown = Case(name, ours, shows_copies=name.startswith("blocks-rx"))
        yield from shown.results({ours: simulator.count(ours, profiles / name.replace("%", ""))})


def time(simulator: Simulator) -> Iterator[Result]:
    cases = list(timed_cases())
    runs = {job: functools.partial(simulator.nanoseconds, job) for c in cases for job in c.jobs}
    figures = interleaved(runs, TIMED_ROUNDS)
    for case in cases:
        _, name = min((figures[job].median, name) for name, job in case.peers.items())
        yield Result.timed(case.name, "ns", figures[case.ours], figures[case.peers[name]], name)
    for share in ("median", "p99"):
        case = latency(f"feed-latency-{share}")
        runs = {job: functools.partial(simulator.percentile, job, share) for job in case.jobs}
        figures = interleaved(runs, TIMED_ROUNDS)
        for name, peer in case.peers.items():
            yield Result.timed(case.name, "ns", figures[case.ours], figures[peer], name)


def run() -> list[Result]:
    simulator = Simulator(tools.program("rawlane"))
    return [*count(simulator, with_peers=True), *time(simulator)]
