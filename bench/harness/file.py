"""Recording blocks to disk."""

from __future__ import annotations

import filecmp
import json
import os
import random
import resource
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from . import tools
from .results import Figure, Result, take_turns
from .tools import Command
from .worker import priority

PACKAGES = ("rawlane-cli",)
NEEDS_SPEAD2 = False

PAYLOAD = 8192
BYTES = 1 << 29
ROUNDS = 7
DESTINATION = bytes([192, 0, 2, 2]), 9000


def write_inputs(capture: Path, payloads: Path) -> None:
    """A capture of raw IP, and what its recording must be. Random, so that no disk can shrink it."""
    address, port = DESTINATION
    udp = struct.pack(">HHHH", port, port, 16 + PAYLOAD, 0)
    ip = struct.pack(
        ">BxHIBBH4s4s", 0x45, 36 + PAYLOAD, 0, 1, 17, 0, bytes([192, 0, 2, 1]), address
    )
    before_key = struct.pack("<IIII", 0, 0, 36 + PAYLOAD, 36 + PAYLOAD) + ip + udp
    noise = random.Random(0)
    with capture.open("wb") as packets, payloads.open("wb") as bare:
        packets.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        for key in range(BYTES // PAYLOAD):
            payload = noise.randbytes(PAYLOAD)
            packets.write(before_key + key.to_bytes(8, "big") + payload)
            bare.write(payload)
    os.sync()


def cpu_seconds() -> float:
    """Of all the children that have ended, in user space and in the kernel."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run() -> list[Result]:
    with tempfile.TemporaryDirectory(dir=tools.target_directory()) as name:
        capture, payloads, output, report = (
            Path(name) / file for file in ("in.pcap", "in.bin", "out.bin", "report.json")
        )
        write_inputs(capture, payloads)

        def nanoseconds(command: Command) -> tuple[float, float]:
            """The time and the CPU for each byte."""
            start, cpu_before = time.perf_counter_ns(), cpu_seconds()
            done = subprocess.run(
                [*priority(), *command], stderr=subprocess.PIPE, text=True, check=False
            )
            spent, cpu = time.perf_counter_ns() - start, cpu_seconds() - cpu_before
            if done.returncode != 0 or output.stat().st_size != BYTES:
                tools.fail(f"{command[0]} did not record it all: {done.stderr}")
            if command[0] not in compared and not filecmp.cmp(payloads, output, shallow=False):
                tools.fail(f"{command[0]} recorded wrong bytes")
            compared.add(command[0])
            output.unlink()
            os.sync()
            return spent / BYTES, 1e9 * cpu / BYTES

        compared: set[str | Path] = set()
        recv: Command = [
            *(tools.program("rawlane"), "recv", capture, "--dst", "192.0.2.2:9000"),
            *("--header-len", "8", "--seq", "0:u64be", "-o", output, "--report", report),
        ]
        dd = ["dd", f"if={payloads}", f"of={output}", "bs=4M", "oflag=direct", "conv=fdatasync"]
        contenders = {"ours": lambda: nanoseconds(recv), "dd": lambda: nanoseconds(dd)}
        samples = take_turns(contenders, ROUNDS)
        written = json.loads(report.read_text())
        if min(written["direct_bytes"], written["in_place_bytes"]) < 0.99 * BYTES:
            tools.fail("rawlane did not record its blocks with direct I/O from where they lay")

    def result(case: str, unit: str, index: int) -> Result:
        ours, peer = (Figure.of([one[index] for one in samples[name]]) for name in contenders)
        return Result.timed(case, unit, ours, peer, "dd with direct I/O")

    return [result("record", "ns a byte", 0), result("record-cpu", "ns of CPU a byte", 1)]
