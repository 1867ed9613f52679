"""Sending at a time, seen in a capture that is written in place of sending."""

import struct
from datetime import UTC, datetime

import pytest
import rawlane

START = 1_896_091_200


def times_in(capture):
    """Each packet's nanoseconds after START."""
    data, at = capture.read_bytes(), 0
    while at < len(data):
        kind, length, _, high, low = struct.unpack_from("<5I", data, at)
        if kind == 6:
            yield (high << 32 | low) - START * 10**9
        at += length


def test_each_call_may_have_a_time(tmp_path):
    path = tmp_path / "out.pcapng"
    start = datetime.fromtimestamp(START, UTC)
    with rawlane.Sender(path, payload_len=4, rate="1Mpps", start_at=start) as sender:
        sender.send(b"12345678")
        sender.send(b"abcd", at=START + 0.5)
        sender.send_packets([b"x", b"y"], at="2030-01-31T12:00:01.000000007Z")
        with pytest.raises(ValueError, match="write a time"):
            sender.send(b"abcd", at="noon")
    assert list(times_in(path)) == [0, 1000, 500_000_000, 1_000_000_007, 1_000_001_007]
    assert sender.report()["backend"] == "capture"
    with pytest.raises(ValueError, match="exists"):
        rawlane.Sender(path)
    assert len(list(times_in(path))) == 5


def test_a_start_in_the_past_is_refused():
    with pytest.raises(ValueError, match="s ago"):
        rawlane.Sender("udp://127.0.0.1:9", start_at=1_000_000_000)
