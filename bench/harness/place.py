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
def packet_file(payload: int, heap_packets: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=tools.target_directory()) as folder:
        path = Path(folder) / "packets"
        tools.output_of(
            in_c("traffic", "write", payload, heap_packets, path, PASS_BYTES // payload)
        )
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


def beside_peers(payload: int, keyed: Path, heaps: Path) -> list[Result]:
    figures = race(
        {
            "key": ours("place", keyed, payload, "key", PASS_BYTES),
            "spead": ours("place", heaps, payload, "spead", PASS_BYTES),
        },
        {
            "spead2's chunk receiver": spead2("place", heaps, payload),
            "memcpy alone": in_c("copy_limit", keyed, payload),
        },
    )

    def beside_best(case: str, contender: str, peer: str) -> Result:
        ways = [name for name in figures if name.startswith(f"{peer},")]
        best = min(ways, key=lambda name: figures[name].median)
        return Result.timed(case, "ns", figures[contender], figures[best], best)

    return [
        beside_best(f"place-{payload}", "key", "spead2's chunk receiver"),
        beside_best(f"place-{payload}-memcpy", "key", "memcpy alone"),
        beside_best(f"place-{payload}-spead", "spead", "spead2's chunk receiver"),
    ]


def many_sources(payload: int, keyed: Path) -> list[Result]:
    case = f"place-{payload}-sources"
    contenders = {f"{case}-{n}": ours("place", keyed, payload, n, PASS_BYTES) for n in SOURCES}
    return [Result.timed(name, "ns", figure) for name, figure in race(contenders, {}).items()]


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
    results, others = [], []
    for payload in (64, 1024, 8192):
        with packet_file(payload, 1) as keyed, packet_file(payload, HEAP_PACKETS) as heaps:
            results += beside_peers(payload, keyed, heaps)
            if payload == 1024:
                others += many_sources(payload, keyed)
                others += [longest_pause(payload, keyed), *tenfold(payload, keyed)]
    return results + others
