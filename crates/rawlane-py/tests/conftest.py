from pathlib import Path

import pytest
from streams import pcap


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test has its own working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def capture():
    def write(packets, name="stream.pcap"):
        Path(name).write_bytes(pcap(packets))
        return Path(name)

    return write
