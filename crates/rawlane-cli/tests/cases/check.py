"""Runs the cases, and names those with a wrong result: check.py RAWLANE file|live [PART-OF-A-NAME...]

`live` has to run under `rawlane sim`.
"""

import json
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import CASES

RAWLANE, WAY, *PARTS = sys.argv[1:]
# These are about the file.
FILE_ONLY = ("capture_",)
# These need the packets' times more exactly than a test can send them.
FILE_ONLY += ("gap_above_max_fill",)


def advice(capture):
    """The options that `inspect` gives for the busiest stream, and its output's suffix."""
    seen = subprocess.run([RAWLANE, "inspect", capture, "--json"], capture_output=True, check=True)
    busiest = max(json.loads(seen.stdout)["streams"], key=lambda stream: stream["packets"])
    words = shlex.split(busiest["command"])[3:]
    for option in ("--dst", "-o"):
        if option in words:
            at = words.index(option)
            value = words.pop(at + 1)
            words.pop(at)
    return words, Path(value).suffix


def send(capture, port):
    """Each sender's payloads from a port of its own, to their own group. A long silence stays one."""
    senders, at, last = {}, 24, None
    while at < len(capture):
        seconds, microseconds, length = struct.unpack_from("<III", capture, at)
        frame, now = capture[at + 16 : at + 16 + length], seconds + microseconds / 1e6
        if last is not None and now - last >= 1.5:
            time.sleep(0.7)
        if frame[29] not in senders:
            senders[frame[29]] = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        senders[frame[29]].sendto(frame[42:], (socket.inet_ntoa(frame[30:34]), port))
        at, last = at + 16 + length, now


def receive(capture, options, port):
    """The status, and what was said."""
    if WAY == "file":
        done = subprocess.run(
            [RAWLANE, "recv", capture, *options], capture_output=True, text=True, check=False
        )
        return done.returncode, done.stderr
    # The groups stay, and each case has a port of its own.
    options = [str(word).replace(":5000", f":{port}") for word in options]
    if "--dst" in options:
        at = options.index("--dst")
        del options[at : at + 2]
    source = [f"udp://239.255.0.1:{port}", "--backend", "mlx5", "--idle-timeout", "3s"]
    command = [RAWLANE, "recv", *source, "--ring", "4096", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as receiver:
        if any(line.startswith("listening") for line in receiver.stderr):
            send(capture.read_bytes(), port)
        said = receiver.stderr.read()
    return receiver.returncode, said


def faults(folder, case, port):
    capture, report_file = folder / "in.pcap", folder / "report.json"
    capture.write_bytes(case["file"])
    options, suffix = (case["args"].split(), ".bin") if case["args"] else advice(capture)
    output = folder / f"out{suffix}"
    status, said = receive(capture, [*options, "-o", output, "--report", report_file], port)
    if status:
        return [] if case["may_refuse"] and status in (1, 2) else [f"status {status}: {said}"]
    report = json.loads(report_file.read_text())
    files = dict.fromkeys(segment["file"] for segment in report["segments"])
    written = b"".join(Path(file).read_bytes() for file in files)
    aside = Path(report["unplaced_file"]).read_bytes() if report["unplaced_file"] else b""
    found = [
        f"{name} is {report[name]}, not {case[name]}"
        for name in ("lost", "restarts")
        if case[name] not in (None, report[name])
    ]
    if case["want"] not in (None, written):
        found.append(f"{len(written)} bytes that differ from the right {len(case['want'])}")
    gone = sum(payload not in written for payload in case["keep"])
    gone += sum(payload not in written and payload not in aside for payload in case["aside"])
    return found + [f"{gone} payloads that came are gone"] * bool(gone)


def check(port, name):
    with tempfile.TemporaryDirectory() as folder:
        found = faults(Path(folder), CASES[name](), port)
    if found:
        print(f"{name}: {'; '.join(found)}", file=sys.stderr)
    return not found


names = [name for name in CASES if not PARTS or any(part in name for part in PARTS)]
names = [name for name in names if WAY == "file" or not name.startswith(FILE_ONLY)]
with ThreadPoolExecutor(2 if WAY == "file" else 6) as pool:
    results = list(pool.map(check, range(5000, 6000), names))
sys.exit(not (results and all(results)))
