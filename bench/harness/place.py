"""Placing by copy, from memory."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import tools
from .results import Figure, Result, interleaved, take_turns
from .tools import Command
from .worker import Worker, in_c, on_core, ours, spead2

PACKAGES = ("rawlane-bench-host",)
NEEDS_SPEAD2 = True

PASS_BYTES = 256 << 20
HEAP_PACKETS = 64
ROUNDS = 11
WAYS = {"cached": "plain stores", "streamed": "non-temporal stores"}
SOURCES = (1, 16, 256)


@contextmanager
def packet_file(payload: int, heap_packets: int, verb: str = "write") -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=tools.target_directory()) as folder:
        path = Path(folder) / "packets"
        tools.output_of(in_c("traffic", verb, payload, heap_packets, path, PASS_BYTES // payload))
        yield path


def timed_pass(worker: Worker, request: str = "") -> Callable[[], float]:
    def nanoseconds() -> float:
        done = worker.ask(request)
        if done["verified"] != done["packets"]:
            tools.fail(f"{worker.name} did not do the work: {done}")
        return done["cpu_ns"] / done["packets"]

    return nanoseconds


def race(contenders: dict[str, Command], peers: dict[str, Command]) -> dict[str, Figure]:
    """Each peer runs in both ways."""
    with ExitStack() as stack:

        def start(command: Command) -> Worker:
            return stack.enter_context(Worker([*on_core(-1), *command]))

        passes = {name: timed_pass(start(command)) for name, command in contenders.items()}
        for name, command in peers.items():
            worker = start(command)
            passes |= {f"{name}, {said}": timed_pass(worker, way) for way, said in WAYS.items()}
        return interleaved(passes, ROUNDS)


def beside_peers(payload: int, kind: str) -> Iterator[Result]:
    """All get the same heaps. For a layout that is spelled out, they carry a plain key too."""
    case = f"place-{payload}" if kind == "key" else f"place-{payload}-{kind}"
    with packet_file(payload, HEAP_PACKETS, "number" if kind == "key" else "write") as heaps:
        peers = {case: ("spead2's chunk receiver", spead2("place", heaps, payload))}
        if kind == "key":
            peers[f"{case}-memcpy"] = ("memcpy alone", in_c("copy_limit", heaps, payload))
        contender = ours("place", heaps, payload, kind, PASS_BYTES)
        figures = race({kind: contender}, dict(peers.values()))
    for name, (peer, _) in peers.items():
        ways = [way for way in figures if way.startswith(f"{peer},")]
        best = min(ways, key=lambda way: figures[way].median)
        yield Result.timed(name, "ns", figures[kind], figures[best], best)


def many_sources(payload: int, keyed: Path) -> list[Result]:
    case, peer = f"place-{payload}-sources", f"rawlane, place-{payload}"
    contenders = {f"{case}-{n}": ours("place", keyed, payload, n, PASS_BYTES) for n in SOURCES}
    with packet_file(payload, HEAP_PACKETS, "number") as heaps:
        figures = race(contenders | {peer: ours("place", heaps, payload, "key", PASS_BYTES)}, {})
    return [Result.timed(name, "ns", figures[name], figures[peer], peer) for name in contenders]


def longest_pause(payload: int, keyed: Path) -> Result:
    with Worker([*on_core(-1), *ours("pauses", keyed, payload)]) as worker:
        pauses = [worker.ask()["pause_ns"] / 1000 for _ in range(ROUNDS)]
    return Result.timed("longest-pause", "µs", Figure.of(pauses))


def tenfold(payload: int, keyed: Path) -> list[Result]:
    def usage(passes: int) -> Callable[[], dict[str, int]]:
        command = [*on_core(-1), *ours("scale", keyed, payload, passes)]
        return lambda: json.loads(tools.output_of(command))

    runs = take_turns({"long": usage(20), "short": usage(2)}, 3)

    def result(case: str, field: str, unit: str, scale: float) -> Result:
        long, short = (Figure.of([run[field] / scale for run in each]) for each in runs.values())
        return Result.timed(case, unit, long, short, "rawlane, a tenth of the packets")

    return [
        result("tenfold-cpu", "cpu_ns", "ms", 1e6),
        result("tenfold-memory", "kib", "MiB", 1024),
    ]


def run() -> list[Result]:
    kinds = [(payload, kind) for payload in (64, 1024, 8192) for kind in ("key", "spead")]
    results = [result for payload, kind in kinds for result in beside_peers(payload, kind)]
    with packet_file(1024, 1) as keyed:
        results += [*many_sources(1024, keyed), longest_pause(1024, keyed), *tenfold(1024, keyed)]
    return results
