"""Keywords, and what is refused."""

import importlib.metadata
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import rawlane
from rawlane import _native
from streams import LAYOUT, free_address, pcap, plain, recorded


def test_the_types_list_exactly_the_commands_flags():
    assert {*rawlane.ReceiverOptions.__annotations__} == {*_native.receiver_keywords()}
    assert {*rawlane.SenderOptions.__annotations__} == {*_native.sender_keywords()}


def test_the_package_brings_numpy_and_its_types():
    [needed] = importlib.metadata.requires("rawlane")
    assert needed.startswith("numpy")
    assert {"py.typed", "_native.pyi"} <= {one.name for one in importlib.metadata.files("rawlane")}
    assert rawlane.__version__ == importlib.metadata.version("rawlane")


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"packets": np.int64(5), "window": None}, "--packets 5"),
        ({"keep_headers": True, "max_fill": "1K"}, "--keep-headers --max-fill 1K"),
        ({"keep_headers": False, "duration": timedelta(minutes=1), "cores": None}, ""),
        ({"match": {"7:u8&0x01": 1}, "duration": 60.5}, "--match 7:u8&0x01=1"),
        ({"match": ["7:u8&0x01=0", "7:u8&0x02=0"]}, "--match 7:u8&0x01=0 --match 7:u8&0x02=0"),
        ({"source": "7:u8&0x01", "sources": [1]}, "--source 7:u8&0x01 --sources 1"),
    ],
)
def test_keywords_mean_what_the_flags_do(capture, options, flags):
    path = capture(map(plain, range(30)))
    receiver = rawlane.Receiver(path, **LAYOUT, **options)
    written = b"".join(block.tobytes() for block in receiver)
    assert (written, receiver.report()) == recorded(path, f"--header-len 8 --seq 0:u64be {flags}")


@pytest.mark.parametrize(
    ("options", "error", "fix"),
    [
        ({"formt": "rtp"}, TypeError, "did you mean format"),
        ({"output": None}, TypeError, "no option"),
        ({"format": "mpeg"}, ValueError, "rtp"),
        ({"seq": "2:u17"}, ValueError, "u16be"),
        ({}, ValueError, "--format is format="),
        ({**LAYOUT, "packets": -1}, ValueError, "whole number"),
        ({**LAYOUT, "payload_len": [1, 2]}, ValueError, "number of bytes"),
        ({**LAYOUT, "window": 1 << 40}, ValueError, "at most"),
        ({**LAYOUT, "keep_headers": "maybe"}, ValueError, "true or false"),
        ({**LAYOUT, "cores": "near"}, ValueError, "live stream"),
    ],
)
def test_wrong_options(capture, options, error, fix):
    with pytest.raises(error, match=fix):
        rawlane.Receiver(capture([plain(0)]), **options)


def test_wrong_sources():
    Path("text").write_text("This is no capture, however long one looks at it.")
    for source, error, fix in [
        ("absent.pcap", FileNotFoundError, "absent.pcap"),
        (".", ValueError, "directory"),
        ("text", ValueError, "pcap"),
        ("udp://127.0.0.1", ValueError, "udp://ADDR:PORT"),
        (5000, TypeError, "PathLike"),
    ]:
        with pytest.raises(error, match=fix):
            rawlane.Receiver(source, **LAYOUT)


def test_wrong_senders():
    with pytest.raises(TypeError, match="did you mean rate"):
        rawlane.Sender(free_address(), rates=1)
    with pytest.raises(ValueError, match="bits, not bytes"):
        rawlane.Sender(free_address(), rate="100MB/s")
    with pytest.raises(ValueError, match="udp://ADDR:PORT"):
        rawlane.Sender("nowhere")


def test_several_streams_are_listed(capture):
    path = capture([(plain(0), 1, 5000), (plain(5), 1, 5002)])
    with pytest.raises(ValueError, match=r"(?s)239.1.2.3:5002.*--dst is dst="):
        list(rawlane.Receiver(path, **LAYOUT))
    assert next(rawlane.Receiver(path, **LAYOUT, dst="239.1.2.3:5002")).first_key == 5


def test_damage_is_raised_after_the_blocks_before_it():
    Path("damaged").write_bytes(pcap(map(plain, range(9))) + b"\xff" * 200)
    with rawlane.Receiver("damaged", **LAYOUT) as receiver:
        assert len(next(receiver)) == 9
        with pytest.raises(OSError, match="damaged"):
            next(receiver)
        assert receiver.recv() is None
    assert receiver.report() == recorded("damaged", "--header-len 8 --seq 0:u64be", status=1)[1]
    with pytest.raises(ValueError, match="closed"):
        receiver.recv()


def test_warnings_are_logged_once(capture, caplog):
    path = capture([*map(plain, range(70)), b"short"])
    with rawlane.Receiver(path, **LAYOUT, timestamps=False) as receiver:
        [block] = receiver
    assert caplog.messages == receiver.report()["warnings"] != []
    with pytest.raises(ValueError, match="timestamps=False"):
        _ = block.timestamps
