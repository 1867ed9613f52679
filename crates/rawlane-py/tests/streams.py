"""Packets and captures that the tests make, and the installed command."""

import functools
import json
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[3]
RAWLANE = Path(sys.executable).with_name("rawlane")
LAYOUT = {"header_len": 8, "seq": "0:u64be"}
EPOCH_NS = 1_700_000_000 * 10**9


def payload(key, size=64):
    return np.random.default_rng(key).integers(1, 256, size, np.uint8)


def plain(key, size=64):
    return struct.pack(">Q", key) + payload(key, size).tobytes()


def rtp(key):
    return struct.pack(">BBHII", 0x80, 96, key % 65536, 0, 7) + payload(key).tobytes()


def sls(frame, module, packet, size):
    header = struct.pack("<QII16xH14x", frame, 0, packet, module)
    return header + np.full(size // 2, 1000 * frame + 200 * module + packet, "<u2").tobytes()


def difi(index, samples, sample_rate):
    body = np.stack([samples.real, samples.imag], axis=1).round().astype(">i2").tobytes()
    seconds, picoseconds = divmod(index * len(samples) * 10**12 // sample_rate, 10**12)
    first = (0x18, 0x60 | index % 16, 7 + len(body) // 4)
    return struct.pack(">BBHI8xIQ", *first, 0, 1_700_000_000 + seconds, picoseconds) + body


def tone(packets, hertz, sample_rate=1_000_000):
    """DIFI packets of 250 samples, and the samples."""
    wave = 20_000 * np.exp(2j * np.pi * hertz / sample_rate * np.arange(250 * packets))
    rows = wave.reshape(packets, 250)
    return [difi(index, row, sample_rate) for index, row in enumerate(rows)], rows


def pcap(packets):
    """A packet is its bytes, or those with its sender's and its destination's port."""
    parts = [struct.pack("<IHHIIII", 0xA1B23C4D, 2, 4, 0, 0, 1 << 16, 101)]
    for index, packet in enumerate(packets):
        data, *ports = packet if isinstance(packet, tuple) else (packet, 4000, 5000)
        ip = struct.pack(">BBHIBBH", 0x45, 0, 28 + len(data), 0, 64, 17, 0)
        ip += bytes([192, 0, 2, 7, 239, 1, 2, 3])
        frame = ip + struct.pack(">4H", *ports, 8 + len(data), 0) + data
        time = divmod(EPOCH_NS + 1000 * index, 10**9)
        parts += [struct.pack("<4I", *time, len(frame), len(frame)), frame]
    return b"".join(parts)


def free_address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"udp://127.0.0.1:{probe.getsockname()[1]}"


def send_to(address, packets):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for packet in packets:
            sender.sendto(packet, ("127.0.0.1", int(address.rpartition(":")[2])))


def run(*command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, check=False, timeout=120, **options
    )
    assert done.returncode == status, done.stderr.decode()
    return done.stdout.decode()


def python_in_sim(script, *arguments):
    """There it has a software ConnectX, in a network with no way out."""
    return run(RAWLANE, "sim", "--lossless", "--", sys.executable, "-c", script, *arguments)


def in_sim(*options):
    """Runs the test in a process of its own, with a software ConnectX."""

    def decorate(test):
        if "RAWLANE_TEST_ROLE" in os.environ:
            return test

        @functools.wraps(test)
        def outside(**arguments):
            script = f"import {test.__module__} as tests; tests.{test.__name__}(**{arguments})"
            path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
            names = os.environ | {"RAWLANE_TEST_ROLE": "sim", "PYTHONPATH": path}
            sim = [RAWLANE, "sim", "--lossless", "--strict", *options, "--"]
            run(*sim, sys.executable, "-c", script, env=names)

        return outside

    return decorate


def with_keywords(warning):
    def keyword(flag):
        name, value = flag[1].replace("-", "_"), flag[2] or ""
        return f"{name}=" + ("True" if name == "keep_headers" else value.replace("'", '"'))

    return re.sub(r"--([a-z-]+)(?: (\d+|'.*?'))?", keyword, warning)


def recorded(path, flags, status=0):
    """What the command writes: the bytes, and the report as it is without a file."""
    out, report = Path("recorded"), Path("report.json")
    run(RAWLANE, "recv", path, *flags.split(), "-o", out, "--report", report, status=status)
    no_file = {"written_bytes": 0, "direct_bytes": 0, "files": 0, "unplaced_file": None}
    figures = json.loads(report.read_text()) | no_file
    figures["segments"] = [one | {"file": None, "offset": None} for one in figures["segments"]]
    figures["warnings"] = [
        with_keywords(one) for one in figures["warnings"] if "unplaced.pcapng" not in one
    ]
    return out.read_bytes(), figures


def spead_heaps(senders, heaps, size):
    """Heap x sender x byte, and spead2's packets for that as (heap, part, sender, bytes)."""
    import spead2
    import spead2.send

    sent = np.random.default_rng(1).integers(0, 256, (heaps, senders, size), np.uint8)
    packets = []
    for sender in range(senders):
        group = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
        data = group.add_item(0x1000, "data", "samples", shape=(size,), dtype=np.uint8)
        for index in range(heaps):
            data.value = sent[index, sender]
            generator = spead2.send.PacketGenerator(group.get_heap(), index + 1, 1472)
            packets += [(index, part, sender, one) for part, one in enumerate(generator)]
    return sent, sorted(packets)
