"""A capture at its own pace, beside tcpreplay, over veth."""

from __future__ import annotations

import functools
import random
import statistics
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import tools
from .results import Figure, Result, take_turns
from .tools import Command
from .veth import FAR_ADDRESS, Link, network
from .worker import Worker, core, in_c

PACKAGES = ("rawlane-cli",)
NEEDS_SPEAD2 = False

ROUNDS = 7
SECONDS = 2
PORT = 5000
PAYLOAD_LEN = 1024
# Packets in a second, on average.
RATES = {"100pps": 100, "10kpps": 10_000}


@dataclass(frozen=True)
class Error:
    """In microseconds."""

    median: float
    worst: float


def departures(rate: int) -> list[int]:
    """Microseconds. The gaps are random, from a fifth of their mean to nine fifths."""
    dice, times = random.Random(rate), [0]
    while len(times) < rate * SECONDS:
        times.append(times[-1] + round(dice.uniform(0.2, 1.8) * 1e6 / rate))
    return times


def frame(number: int, link: Link) -> bytes:
    """To the link's far end, without a UDP checksum."""
    far = bytes(map(int, link.address.split(".")))
    words = (0x4500, 28 + PAYLOAD_LEN, 0, 0x4000, 0x4011)
    total = sum(words) + sum(struct.unpack("!4H", far[:3] + b"\1" + far))
    ip = struct.pack("!6H", *words, 0xFFFF - total % 0xFFFF) + far[:3] + b"\1" + far
    ethernet = bytes.fromhex(FAR_ADDRESS.replace(":", "") + "020000000001" + "0800")
    udp = struct.pack("!4HQ", PORT, PORT, 8 + PAYLOAD_LEN, 0, number)
    return ethernet + ip + udp + bytes(PAYLOAD_LEN - 8)


def write_capture(path: Path, times: list[int], link: Link) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for number, time in enumerate(times):
            data = frame(number, link)
            file.write(struct.pack("<4I", 1 + time // 10**6, time % 10**6, len(data), len(data)))
            file.write(data)


def error_of(times: list[int], arrivals: list[float]) -> Error:
    """The start is free, so the usual delay from a packet's time to its arrival is no error."""
    delays = [arrival / 1000 - time for time, arrival in zip(times, arrivals, strict=True)]
    usual = statistics.median(delays)
    errors = [abs(delay - usual) for delay in delays]
    return Error(statistics.median(errors), max(errors))


def play(command: Command, link: Link, times: list[int]) -> Error:
    listener = ["taskset", "--cpu-list", str(core(0)), *in_c("arrivals", PORT, len(times))]
    # Not real time, as the kernel stops such a thread for 50 ms when it has spun for a second.
    player = ["taskset", "--cpu-list", str(core(-1)), "nice", "-n", "-20", *command]
    with Worker(link.far.enter(listener)) as far_end:
        done = subprocess.run(link.near.enter(player), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            tools.fail(f"{command[0]} failed: {done.stderr}")
        arrivals = far_end.answer()
    return error_of(times, [arrivals[str(number)] for number in range(len(times))])


def at_rate(name: str, rate: int) -> list[Result]:
    with network() as net, tempfile.TemporaryDirectory() as folder:
        link, times, capture = net.link(1500), departures(rate), Path(folder) / "in.pcap"
        write_capture(capture, times, link)
        send: Command = [tools.program("rawlane"), "send", capture, "--pace", "capture"]
        commands: dict[str, Command] = {
            "frames": [*send, f"eth://{link.name}"],
            "payloads": [*send, f"udp://{link.address}:{PORT}"],
            "peer": ["tcpreplay", "--quiet", f"--intf1={link.name}", capture],
        }
        plays = {who: functools.partial(play, how, link, times) for who, how in commands.items()}
        errors = take_turns(plays, ROUNDS)

    def figure(who: str, kind: str) -> Figure:
        return Figure.of([getattr(error, kind) for error in errors[who]])

    return [
        Result.timed(
            f"replay-{who}-{name}-{kind}",
            "µs",
            figure(who, kind),
            figure("peer", kind),
            "tcpreplay",
        )
        for who in ("frames", "payloads")
        for kind in ("median", "worst")
    ]


def run() -> list[Result]:
    tools.install_packages("iproute2", "ethtool", "tcpreplay")
    return [result for name, rate in RATES.items() for result in at_rate(name, rate)]
