"""The command that the package carries."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import rawlane
from streams import RAWLANE, free_address, run


def test_the_demo_runs_on_the_software_nic_beside_a_package_of_the_same_name():
    Path("rawlane").mkdir()
    Path("rawlane/__init__.py").write_text("raise SystemExit(9)")
    assert "on a software ConnectX" in run("sh", "-c", '"$0" demo 2>&1', RAWLANE)


def test_exit_statuses():
    assert run(sys.executable, "-m", "rawlane", "--version") == f"rawlane {rawlane.__version__}\n"
    run(RAWLANE, "recv", status=2)
    run(RAWLANE, "recv", "absent", "--format", "rtp", "-o", "out", status=1)
    run(RAWLANE, "sim", "--", "sh", "-c", "exit 42", status=42)


def test_ctrl_c_stops_a_recording_cleanly():
    command = [RAWLANE, "recv", free_address(), "--format", "rtp", "-o", "out", "--report", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as recording:
        assert any(line.startswith("listening") for line in recording.stderr)
        recording.send_signal(signal.SIGINT)
        report, _ = recording.communicate()
    assert (recording.returncode, json.loads(report)["error"]) == (0, None)
