"""The recorder, beside the command."""

import errno
import json
import logging
import os
import sys
import time
from pathlib import Path

import pytest
import rawlane
from streams import LAYOUT, RAWLANE, free_address, payload, plain, run, send_to

FLAGS = ["--header-len", "8", "--seq", "0:u64be"]


def test_it_writes_the_commands_files(capture, caplog, capfd):
    caplog.set_level(logging.INFO)
    path = capture([*(plain(key) for key in range(300) if key % 50 != 7), b"short"])
    files = {"gaps": "gaps.csv", "report": "report.json", "plot": "plot.svg"}
    folder = Path("files").absolute()
    folder.mkdir()
    flags = [word for name, file in files.items() for word in (f"--{name}", folder / file)]
    run(RAWLANE, "recv", path, *FLAGS, *flags, "--rotate-size", "8KiB", "-o", folder / "rec.bin")
    folder.rename("expected")
    folder.mkdir()
    options = {name: f"files/{file}" for name, file in files.items()}
    report = rawlane.Recorder(path, "files/rec.bin", **LAYOUT, **options, rotate_size="8KiB").wait()
    expected, written = (
        {file.name: file.read_bytes() for file in one.iterdir()}
        for one in (Path("expected"), folder)
    )
    expected_report = json.loads(expected.pop("report.json"))
    assert json.loads(written.pop("report.json")) == report
    # Its columns begin with whichever of a gap and a block is written first.
    assert written.pop("plot.svg")[:200] == expected.pop("plot.svg")[:200]
    assert written == expected and {"rec-000002.bin", "rec.unplaced.pcapng"} < {*written}
    assert report | {"warnings": []} == expected_report | {"warnings": []} and report["lost"] == 6
    warned = [one.message for one in caplog.records if one.levelname == "WARNING"]
    assert warned == report["warnings"] and "check header_len= and seq=" in warned[0]
    assert "lost 6" in caplog.text and capfd.readouterr() == ("", "")


def test_a_live_recording_stays_in_its_folder():
    address, here = free_address(), Path.cwd()
    with rawlane.Recorder(address, "rec.bin", **LAYOUT, rotate_size=640) as recorder:
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        with pytest.raises(TimeoutError):
            recorder.wait(0)
        assert not recorder.report()["complete"]
        send_to(address, map(plain, range(20)))
    files = sorted(here.glob("rec-*.bin"))
    assert b"".join(map(Path.read_bytes, files)) == b"".join(map(payload, range(20)))
    assert recorder.wait()["files"] == len(files) == 2 and recorder.report()["complete"]


UNTIL_THE_END = """
import os, re, signal, socket, sys, threading, rawlane
from rawlane import Recorder
signals = lambda: re.findall(r"Sig(?:Cgt|Ign):.*", open("/proc/self/status").read())
threading.Thread().start()  # the C library catches a signal of its own from now on
before = signals()
recorder = Recorder(sys.argv[1], "rec.bin", header_len=8, seq="0:u64be", report="report.json")
assert signals() == before
port = int(sys.argv[1].rpartition(":")[2])
socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(8) + b"kept", ("127.0.0.1", port))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    recorder.wait()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_it_takes_over_no_signal_and_the_files_are_finished_at_the_programs_end():
    assert run(sys.executable, "-c", UNTIL_THE_END, free_address()) == "interrupted\n"
    assert Path("rec.bin").read_bytes() == b"kept"
    assert json.loads(Path("report.json").read_text())["error"] is None


def test_failures(capture):
    path = capture(map(plain, [0, 1, 2, 4]))
    with pytest.raises(FileNotFoundError) as refusal:
        rawlane.Recorder(path, "absent/rec.bin", **LAYOUT)
    assert refusal.value.__cause__.errno == errno.ENOENT
    with pytest.raises(TypeError, match="did you mean rotate_size="):
        rawlane.Recorder(path, "rec.bin", **LAYOUT, rotate_sizes=1)
    Path("precious.json").write_text("mine")
    with pytest.raises(ValueError, match="force=True"):
        rawlane.Recorder(path, "rec.bin", **LAYOUT, report="precious.json")
    with rawlane.Recorder(path, "rec.bin", **LAYOUT, max_loss=0) as recorder:  # noqa: SIM117
        with pytest.raises(OSError, match="max_loss="):
            recorder.wait()
    assert recorder.report()["written_bytes"] == Path("rec.bin").stat().st_size == 5 * 64
    with pytest.raises(OSError, match="none of the 4 packets was placed"):
        rawlane.Recorder(path, "other.bin", format="rtp").wait()


def test_a_full_disk_has_its_errno_and_is_logged_if_nobody_asks(capture, caplog):
    path = capture(map(plain, range(9)))
    with pytest.raises(OSError, match="cannot write") as failure:
        rawlane.Recorder(path, output="/dev/full", **LAYOUT).wait()
    assert failure.value.errno == errno.ENOSPC
    del failure
    assert "has failed" not in caplog.text
    recorder = rawlane.Recorder(path, "/dev/full", **LAYOUT)
    while not recorder.report().get("error"):
        time.sleep(0.01)
    del recorder
    assert "has failed: [Errno 28] cannot write" in caplog.text
    with pytest.raises(ValueError, match="give output= a name"):
        rawlane.Recorder(path, "/dev/null", **LAYOUT, rotate_size="1M")
