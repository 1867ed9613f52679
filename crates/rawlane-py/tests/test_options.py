"""Keywords, and what is refused."""

import errno
import importlib.metadata
import socket
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import rawlane
from rawlane import _native
from streams import LAYOUT, free_address, payload, pcap, plain, recorded, rtp, send_to


@pytest.mark.parametrize(
    ("options", "of", "left_out"),
    [
        (rawlane.ReceiverOptions, "receiver", ""),
        (rawlane.SenderOptions, "sender", ""),
        (rawlane.RecorderOptions, "recorder", "output"),
        (rawlane.DatagramReceiverOptions, "datagram_receiver", "interface"),
        (rawlane.DatagramSenderOptions, "datagram_sender", "interface"),
        (rawlane.FrameReceiverOptions, "frame_receiver", "interface vlan"),
        (rawlane.FrameSenderOptions, "frame_sender", "interface vlan max_inline"),
        (rawlane.Filter, "filter", ""),
    ],
)
def test_the_types_list_exactly_the_flags(options, of, left_out):
    assert {*options.__annotations__, *left_out.split()} == {*_native.keywords(of)}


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
        ({}, ValueError, 'with format= or seq=(?s:.*)header_len=8, seq="0:u64be"'),
        ({**LAYOUT, "packets": -1}, ValueError, "whole number"),
        ({**LAYOUT, "payload_len": [1, 2]}, ValueError, "number of bytes"),
        ({**LAYOUT, "window": 1 << 40}, ValueError, "window= is at most"),
        ({**LAYOUT, "key_setup": "devx"}, ValueError, "not provided:\n  rq=$"),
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


def test_the_systems_error_is_the_cause():
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="in use") as refusal:
            rawlane.Receiver(f"udp://127.0.0.1:{taken.getsockname()[1]}", **LAYOUT)
    assert refusal.value.errno == refusal.value.__cause__.errno == errno.EADDRINUSE


def test_wrong_senders():
    with pytest.raises(TypeError, match="did you mean rate"):
        rawlane.Sender(free_address(), rates=1)
    with pytest.raises(ValueError, match="bits, not bytes"):
        rawlane.Sender(free_address(), rate="100MB/s")
    with pytest.raises(ValueError, match="udp://ADDR:PORT"):
        rawlane.Sender("nowhere")


def test_several_streams_are_listed(capture):
    path = capture([(plain(0), 1, 5000), (plain(5), 1, 5002)])
    with pytest.raises(ValueError, match='dst="239.1.2.3:5002"'):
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


def test_an_sdp_file_gives_the_address_and_the_format(tmp_path):
    address, path = free_address(), tmp_path / "stage.sdp"
    port = address.rsplit(":", 1)[1]
    path.write_text(f"v=0\nc=IN IP4 127.0.0.1\nm=video 9 udp 33\nm=audio {port} RTP/AVP 96\n")
    with rawlane.Receiver(path, media="audio", packets=20) as receiver:
        send_to(address, map(rtp, range(20)))
        assert b"".join(block.tobytes() for block in receiver) == b"".join(map(payload, range(20)))


def test_a_list_of_addresses_makes_one_stream(capture):
    first = free_address()
    addresses = [first, next(other for other in iter(free_address, None) if other != first)]
    with rawlane.Receiver(addresses, **LAYOUT, packets=20) as receiver:
        for key in range(20):
            send_to(addresses[key % 2], [plain(key)])
        received = b"".join(block.payload.tobytes() for block in receiver)
    assert received == b"".join(payload(key).tobytes() for key in range(20))

    path = capture((plain(nth // 2), 4000, 5000 + nth % 2) for nth in range(20))
    both = ["239.1.2.3:5000", "239.1.2.3:5001"]
    with rawlane.Receiver(path, **LAYOUT, dst=both, source="destination") as receiver:
        assert next(receiver).frames.shape == (10, 2, 64)
        assert receiver.sources == both


def test_a_ring_s_key_is_a_number_or_hexadecimal_text(capture):
    path = capture(map(plain, range(3)))
    for key in (0xFFFFFFFF, "ffffffff"):
        with pytest.raises(ValueError, match='"ffffffff" names no PSRDADA ring'):
            rawlane.Receiver(path, **LAYOUT, dada=key)
    with pytest.raises(ValueError, match="needs a ring"):
        rawlane.Receiver(path, **LAYOUT, dada_line={"NBIT": 8, "NPOL": 2})


def test_a_users_own_text_is_not_respelled(capture, caplog):
    path = capture(map(plain, range(40)))
    with pytest.raises(ValueError, match="""invalid value "a --ring" for 'window='"""):
        rawlane.Receiver(path, **LAYOUT, window="a --ring")
    with pytest.raises(OSError, match='blocks as "--ring"'):
        rawlane.Receiver("shm://--ring")
    backup = capture([plain(0)], "leg --ring.pcap")
    with rawlane.Receiver(path, **LAYOUT, window=8, backup=backup) as receiver:
        list(receiver)
    assert 'the leg "leg --ring.pcap" has been silent' in caplog.text
