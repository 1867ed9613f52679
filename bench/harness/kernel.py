"""Sockets and AF_XDP, over veth."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import tools
from .results import Figure, Result, interleaved
from .tools import Command
from .veth import Network, network
from .worker import Worker, in_c, on_core, ours, spead2

PACKAGES = ("rawlane-bench-host", "rawlane-cli")
NEEDS_SPEAD2 = True

KEPT_BYTES = 64 << 20
# Of Ethernet, IP, UDP and SPEAD.
HEADERS = 82
ROUNDS = 21
ROUND_PACKETS = {64: 1 << 17, 1024: 1 << 17, 8192: 1 << 15}
TRIES = 3
LEAST_BUSY = 0.9
IDLE_SECONDS = 2
# Making up for a longer one would show as a burst that is the host's.
LONGEST_STALL_NS = 20_000_000


def cpu_ns(tasks: list[Path]) -> int:
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def threads_of(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


@dataclass(frozen=True)
class Receiver:
    name: str
    command_at: Callable[[str], Command]
    heap_packets: int = 1


class Stream:
    """A receiver with a link and a sender of its own."""

    def __init__(self, stack: ExitStack, net: Network, receiver: Receiver, payload: int) -> None:
        link = net.link(1500 if payload <= 1024 else 9000)
        command = [*on_core(-1), *receiver.command_at(link.address)]
        self.receiver = stack.enter_context(Worker(net.far.enter(command)))
        # Python's threads are not held against spead2.
        own = self.receiver.greeting.get("thread")
        threads = threads_of(self.receiver.process.pid)
        self.tasks = [task for task in threads if own in (None, int(task.name))]
        self.tasks.append(Path(f"/proc/{link.take_on_measured_core()}"))
        command = [
            *on_core(0),
            *in_c("traffic", "send", payload, receiver.heap_packets, link.address),
        ]
        self.sender = stack.enter_context(Worker(net.near.enter(command)))
        self.payload = payload
        # Until the receiver has touched all the memory that it will use.
        self.sent = self.sender.ask(KEPT_BYTES // payload * 5 // 4)["sent"]

    def round(self) -> float:
        """The receiving core's time for a packet. A core that was disturbed gets another try."""
        packets = ROUND_PACKETS[self.payload]
        for _ in range(TRIES):
            before = cpu_ns(self.tasks)
            done = self.sender.ask(packets)
            time.sleep(0.01)
            self.sent, spent = done["sent"], cpu_ns(self.tasks) - before
            if spent >= LEAST_BUSY * done["wall_ns"]:
                break
        return spent / packets

    def did_the_work(self) -> bool:
        done = self.receiver.finish()
        is_whole = done["received"] == self.sent
        if is_whole and done["verified"] < 0.9 * KEPT_BYTES / self.payload:
            tools.fail(f"{self.receiver.name} placed wrong bytes: {done}")
        return is_whole


def race(payload: int, receivers: list[Receiver]) -> dict[str, Figure]:
    for _ in range(TRIES):
        with network() as net, ExitStack() as stack:
            streams = {one.name: Stream(stack, net, one, payload) for one in receivers}
            figures = interleaved({name: one.round for name, one in streams.items()}, ROUNDS)
            lossy = [name for name, stream in streams.items() if not stream.did_the_work()]
            if not lossy:
                return figures
            tools.say(f"Trying again, as {' and '.join(lossy)} lost packets of {payload} bytes")
    tools.fail("packets were lost in every try; run it on an idle machine")


def receiving(payload: int) -> list[Result]:
    def rawlane(name: str, heap: int) -> Receiver:
        return Receiver(name, lambda at: ours("receive", at, payload, KEPT_BYTES, name), heap)

    def rival(name: str, way: str) -> Receiver:
        return Receiver(name, lambda at: spead2("receive", at, payload, KEPT_BYTES, way), 64)

    plain = Receiver(
        "recvmmsg and memcpy", lambda at: in_c("plain_receiver", at, payload, KEPT_BYTES)
    )
    rivals = [
        rival("spead2 built from source, plain stores", "cached"),
        rival("spead2 built from source, non-temporal stores", "streamed"),
    ]
    figures = race(payload, [rawlane("socket", 64), *rivals, rawlane("xdp", 1), plain])
    best = min((one.name for one in rivals), key=lambda name: figures[name].median)
    return [
        Result.timed(f"{backend}-rx-{payload}", "ns", figures[backend], figures[peer], peer)
        for backend, peer in [("socket", best), ("xdp", plain.name)]
    ]


def sending(payload: int) -> Result:
    with network() as net, ExitStack() as stack:
        link = net.link(1500, is_heard=False)

        def contender(program: Callable[..., Command]) -> Callable[[], float]:
            command = [*on_core(-1), *program("send", link.address, payload)]
            worker = stack.enter_context(Worker(net.near.enter(command)))

            def nanoseconds() -> float:
                before, done = link.delivered(), worker.ask(ROUND_PACKETS[payload])
                crossed = [now - then for now, then in zip(link.delivered(), before, strict=True)]
                if crossed != [done["packets"], done["packets"] * (HEADERS + payload)]:
                    tools.fail(f"{worker.name} did not do the work: {done}, and {crossed} crossed")
                return done["cpu_ns"] / done["packets"]

            return nanoseconds

        figures = interleaved({"ours": contender(ours), "peer": contender(spead2)}, ROUNDS)
    case, peer = f"socket-tx-{payload}", "spead2 built from source"
    return Result.timed(case, "ns", figures["ours"], figures["peer"], peer)


@contextmanager
def listening(command: Command) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr or []:
                if line.startswith("listening"):
                    break
                said.append(line)
            else:
                tools.fail(f"rawlane recv did not start: {''.join(said)}")
            yield process
            if process.poll() is not None:
                tools.fail("rawlane recv ended while it should have waited")
        finally:
            process.kill()


def idle(backend: str) -> Result:
    """The command, once a few packets have come and silence has followed."""
    with network() as net, ExitStack() as stack:
        link = net.link(1500)
        receive: list[str | Path] = [
            tools.program("rawlane"),
            "recv",
            f"udp://{link.address}:9000",
            "-o",
            "/dev/null",
        ]
        receive += ["--backend", backend, "--header-len", "40", "--seq", "10:u48be"]
        process = stack.enter_context(listening(net.far.enter(receive)))
        with Worker(net.near.enter(in_c("traffic", "send", 1024, 1, link.address))) as sender:
            sender.ask(128)
        # Until it has written them.
        time.sleep(1)
        threads = threads_of(process.pid)
        before = cpu_ns(threads)
        time.sleep(IDLE_SECONDS)
        spent = cpu_ns(threads) - before
    return Result(f"idle-{backend}", "% of a core", spent / IDLE_SECONDS / 1e7)


def pacing(name: str, bits_per_second: float) -> list[Result]:
    with network() as net:
        # Not real time, as the kernel stops such a thread for 50 ms when it has spun for a second.
        command = net.near.enter(["nice", "-n", "-20", *ours("pace", 1024, bits_per_second)])
        for _ in range(TRIES):
            seen = json.loads(tools.output_of(command))
            if seen["longest_gap_ns"] < LONGEST_STALL_NS:
                break
            tools.say(f"The host stalled the sender at {name} for {seen['longest_gap_ns']:,} ns")
    return [
        Result(f"pace-{name}-error", "% of the rate", 100 * abs(seen["rate_share"] - 1)),
        Result(f"pace-{name}-burst", "ms' worth in 1 ms", seen["busiest_share"]),
    ]


def run() -> list[Result]:
    tools.install_packages("iproute2", "ethtool")
    results = [result for payload in ROUND_PACKETS for result in receiving(payload)]
    results.sort(key=lambda result: result.case.startswith("xdp"))
    results += [sending(1024), idle("socket"), idle("xdp")]
    return results + pacing("50M", 50e6) + pacing("5G", 5e9)
