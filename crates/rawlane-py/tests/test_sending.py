"""A sender and a receiver together: on loopback, and on the software NIC."""

import json
from pathlib import Path

import numpy as np
import pytest
import rawlane
from streams import LAYOUT, RAWLANE, free_address, python_in_sim, rtp, run, send_to


def test_arrays_and_buffers_go_as_their_bytes_in_c_order():
    numbers = np.arange(600_000, dtype=">i4").reshape(1000, 600)
    pieces = [
        numbers,
        numbers[:32, :32].T,
        np.ones(128, np.complex64),
        bytearray(1024),
        b"",
        b"end",
    ]
    expected = b"".join(one.tobytes() if hasattr(one, "shape") else one for one in pieces)
    address = free_address()
    with rawlane.Receiver(address, **LAYOUT, fill="skip", packets=2344 + 7) as receiver:
        with rawlane.Sender(address) as sender:
            for piece in pieces:
                sender.send(piece)
            for wrong in "text", np.array([object()]), 5:
                with pytest.raises(TypeError):
                    sender.send(wrong)
        assert b"".join(block.tobytes() for block in receiver) == expected
    assert (sender.payload_len, sender.interface, receiver.interface) == (1024, "lo", "lo")
    with pytest.raises(ValueError, match="closed"):
        sender.send(b"")


def test_packets_of_any_length_even_from_a_reused_buffer():
    def payloads():
        buffer = bytearray(1400)
        for index in range(2000):
            buffer[:] = bytes([index % 256]) * 1400
            yield memoryview(buffer)[: index % 1400]

    address = free_address()
    with rawlane.Receiver(address, **LAYOUT, packets=2000) as receiver:
        with rawlane.Sender(address) as sender:
            for size in 70_000, 2 << 20:
                with pytest.raises((ValueError, OSError), match="bytes"):
                    sender.send_packets([bytes(size)])
            sender.send_packets(payloads())
        got = [block.packet(slot).tobytes() for block in receiver for slot in range(len(block))]
    assert got == [bytes(one) for one in payloads()]


def test_the_senders_report_equals_the_commands():
    address, data = free_address(), Path("data")
    data.write_bytes(bytes(100_000))
    flags = "--format rtp --payload-len 100 --drop 5% --duplicate 0.1 --seed 3"
    faults = {"drop": "5%", "duplicate": 0.1, "seed": 3}
    with rawlane.Receiver(address, format="rtp"):
        run(RAWLANE, "send", data, address, *flags.split(), "--report", "sent.json")
        with rawlane.Sender(address, format="rtp", payload_len=100, **faults) as sender:
            sender.send(data.read_bytes())
    assert sender.report() == json.loads(Path("sent.json").read_text())
    assert sender.report()["dropped"] > 0


def test_live_legs_are_merged():
    main = free_address()
    while (backup := free_address()) == main:
        pass
    with rawlane.Receiver(main, format="rtp", backup=backup, idle_timeout=0.5) as receiver:
        send_to(main, map(rtp, range(0, 40, 2)))
        send_to(backup, map(rtp, range(1, 40, 2)))
        assert np.concatenate([block.present for block in receiver]).tolist() == [True] * 40


ON_THE_CARD = """
import json, numpy as np, rawlane
sent = np.random.default_rng(1).integers(0, 256, (20_000, 1024), np.uint8)
group, layout = "udp://239.1.2.3:5000", dict(header_len=8, seq="0:u64be", payload_len=1024)
with rawlane.Receiver(group, **layout, backend="mlx5", packets=len(sent)) as receiver:
    with rawlane.Sender(group, **layout, backend="mlx5") as sender:
        sender.send(sent)
    blocks = list(receiver)
assert np.array_equal(np.concatenate(blocks), sent)
assert all(block.timestamps.all() for block in blocks)
print(json.dumps(receiver.report()))
"""


def test_the_card_writes_straight_into_the_arrays():
    report = json.loads(python_in_sim(ON_THE_CARD))
    assert (report["backend"], report["lost"]) == ("mlx5", 0)
    assert report["hit_rate"] > 0.8


def test_a_radio_states_its_frequency():
    with rawlane.Sender("radio.pcapng", format="difi", frequency=1420.4e6) as sender:
        sender.send(bytes(100 * 1024))
    with rawlane.Receiver("radio.pcapng", format="difi") as receiver:
        assert next(iter(receiver)).context[0]["frequency"] == 1420.4e6


@pytest.mark.parametrize("is_registered", [False, True])
def test_frames_leave_from_the_array_itself(is_registered):
    images = np.random.default_rng(1).integers(0, 256, (9, 500, 700), np.uint8)
    with rawlane.Sender("images.pcapng", format="gvsp", image_size="700x500") as sender:
        assert "udp gvsp" in sender.sdp
        if is_registered:
            sender.register(images)
        with pytest.raises(ValueError, match="not whole"):
            sender.send(images[0, :200])
        sender.send(images[:8])
        sender.send(images[8])
    assert sender.report()["control"] == 2 * len(images)
    run(RAWLANE, "recv", "images.pcapng", "--format", "gvsp", "-o", "out")
    assert Path("out").read_bytes() == images.tobytes()


def test_closing_within_a_frame_is_an_error():
    sender = rawlane.Sender("heaps.pcapng", format="spead", packets_per_frame=4)
    sender.send(bytes(3 * 1024))
    with pytest.raises(ValueError, match="3072 bytes are not whole frames"):
        sender.close()


def test_a_patterns_arrays_come_back_as_they_were_sent():
    rng, options = np.random.default_rng(1), {"pattern": "0:48,1:16", "payload_len": 128}
    x, y = (rng.integers(1, 256, (30, size), np.uint8) for size in (96, 32))
    with rawlane.Sender("both.pcapng", **options) as sender:
        sender.send_arrays([x, y])
        with pytest.raises(ValueError):
            sender.send_arrays([x, y[1:]])
    [plain] = rawlane.Receiver("both.pcapng", **LAYOUT)
    assert np.array_equal(plain.payload, np.hstack([x[:, :48], y[:, :16], x[:, 48:], y[:, 16:]]))
    [block] = rawlane.Receiver("both.pcapng", **LAYOUT, **options)
    assert [one.tolist() for one in block.arrays] == [x.tolist(), y.tolist()]
    assert np.shares_memory(block.arrays[0], block.payload) and len(plain.arrays) == 1


def test_an_unregistered_array_is_let_go():
    data = bytearray(1024)
    with rawlane.Sender(free_address()) as sender:
        sender.register(data)
        with pytest.raises(BufferError):
            data.clear()
        sender.unregister(data)
        data.clear()
        with pytest.raises(ValueError, match="not registered"):
            sender.unregister(data)
