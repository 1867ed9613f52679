import faulthandler
from pathlib import Path

import pytest
from streams import pcap


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test has its own working directory, and a hang ends the run with a traceback."""
    monkeypatch.chdir(tmp_path)
    faulthandler.dump_traceback_later(150, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def capture():
    def write(packets, name="stream.pcap"):
        Path(name).write_bytes(pcap(packets))
        return Path(name)

    return write
