"""Datagrams and frames, both ways."""

import array
import asyncio
import errno
import mmap
import select
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import rawlane
from streams import free_address, in_sim, payload, run, send_to

PATIENCE = 60


def take(receiver, count):
    batches = []
    while sum(map(len, batches)) < count:
        batches.append(receiver.recv(PATIENCE))
    return batches


def packets(batches):
    return [packet.tobytes() for batch in batches for packet in batch]


def test_each_datagram_goes_to_its_own_address_and_comes_on_that_lane():
    with rawlane.DatagramReceiver("lo", timestamps=True) as receiver:
        lanes = {}
        for _ in range(2):
            address = free_address()
            lanes[receiver.join(address)] = address
        sent, began = [b"", b"a", b"bcd", b"ef", b"g", b"hi"], time.time_ns()
        with rawlane.DatagramSender("lo") as sender:
            sender.send(sent, to=[*lanes.values()] * 3, at=time.time())
            source = sender.resolve(lanes[0]).source
        batches = take(receiver, 6)
    for lane in lanes:
        assert packets(one for one in batches if one.lane == lane) == sent[lane::2]
    for batch in batches:
        assert batch.senders == [source] * len(batch)
        assert batch.lengths.tolist() == [len(one) for one in batch]
        assert [row.tobytes().rstrip(b"\0") for row in batch.data] == packets([batch])
        assert (batch.timestamps >= began).all() and not batch[-1].flags.writeable
    assert (sender.counts()["sent"], receiver.counts()["delivered"]) == (6, 6)


def test_a_generator_may_reuse_its_buffer():
    def counting(buffer):
        for buffer[0] in range(3):
            yield buffer

    address = free_address()
    with rawlane.DatagramReceiver("lo") as receiver, rawlane.DatagramSender("lo") as sender:
        receiver.join(address)
        sender.send(b"n=", counting(bytearray(1)), to=address)
        assert packets(take(receiver, 3)) == [b"n=\0", b"n=\1", b"n=\2"]


def test_a_buffer_of_any_type_is_one_part():
    address, mapped = free_address(), mmap.mmap(-1, 2)
    mapped.write(b"ab")
    with rawlane.DatagramReceiver("lo") as receiver, rawlane.DatagramSender("lo") as sender:
        receiver.join(address)
        sender.send(mapped, array.array("B", b"cd"), np.uint8(101), to=address)
        assert packets(take(receiver, 1)) == [b"abcde"] and sender.counts()["sent"] == 1


def test_refusals_send_nothing():
    address = free_address()
    with rawlane.DatagramSender("lo") as sender:
        for parts, to, fix in [
            ([[b"fits", bytes(1 << 17)]], address, "packet 1 .* its 131072 bytes"),
            ([[b"a", b"b"], [b"c"] * 3], address, "2 and 3 packets"),
            ([[b"a"] * 3], [address] * 2, "2 destinations for 3 packets"),
            ([b"a"], "nowhere", "ADDR:PORT"),
            ([b"a"], "eth://lo/0x88B5", "FrameSender"),
        ]:
            with pytest.raises(ValueError, match=fix):
                sender.send(*parts, to=to)
        sender.send([], to=address)
        with pytest.raises(ValueError, match="not registered"):
            sender.unregister(b"never")
        assert sender.counts()["sent"] == 0
    with pytest.raises(ValueError, match="closed"):
        sender.send(b"late", to=address)
    with pytest.raises(ValueError, match='use backend="xdp"'):
        rawlane.FrameReceiver("lo", backend="socket")
    with pytest.raises(TypeError, match=r"did you mean ring=\?"):
        rawlane.DatagramReceiver("lo", rings=8)
    with rawlane.DatagramReceiver("lo") as receiver:
        lane = receiver.join(address)
        receiver.leave(lane)
        with pytest.raises(ValueError, match="has been left"):
            receiver.leave(lane)


def test_the_descriptor_is_readable_until_everything_is_taken():
    address, taken = free_address(), []
    with rawlane.DatagramReceiver("lo") as receiver:
        receiver.join(address)
        with pytest.raises(TimeoutError):
            receiver.recv(0)
        assert not select.select([receiver], [], [], 0)[0]
        send_to(address, [b"%d" % number for number in range(150)])
        while len(taken) < 150:
            assert select.select([receiver], [], [], PATIENCE)[0]
            taken += packets([receiver.recv(PATIENCE)])
    assert taken == [b"%d" % number for number in range(150)]


def test_asyncio_and_a_stop_from_another_thread():
    async def until_stopped(receiver):
        asyncio.get_running_loop().call_soon(send_to, address, [b"one"])
        async for batch in receiver:
            threading.Thread(target=receiver.stop).start()
            taken.append(batch)

    address, taken = free_address(), []
    with rawlane.DatagramReceiver("lo") as receiver:
        receiver.join(address)
        asyncio.run(until_stopped(receiver))
        assert packets(taken) == [b"one"] and receiver.recv() is None


def test_a_signal_ends_each_wait():
    class Interrupted(Exception):
        pass

    def interrupt(*_):
        raise Interrupted

    address, before = free_address(), signal.signal(signal.SIGALRM, interrupt)
    with rawlane.DatagramReceiver("lo") as receiver, rawlane.DatagramSender("lo") as sender:
        receiver.join(address)
        for wait in receiver.recv, lambda: sender.send(b"never", to=address, at="+100s"):
            with pytest.raises(Interrupted):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                wait()
        signal.signal(signal.SIGALRM, before)
        sender.send(b"now", to=address)
        assert packets(take(receiver, 1)) == [b"now"]


@in_sim()
def test_on_a_card_arrays_are_sent_and_received_where_they_lie():
    group, rows = "udp://239.1.2.3:5000", np.stack([payload(key, 1000) for key in range(100)])
    numbers = np.arange(100, dtype=">u4").reshape(-1, 1)
    with rawlane.DatagramReceiver("sim0") as receiver, rawlane.DatagramSender("sim0") as sender:
        assert receiver.device.backend == "mlx5"
        receiver.join(group)
        sender.send(rows, to=group)
        batches = take(receiver, 100)
        assert np.shares_memory(batches[0].data, batches[0][-1])
        assert np.array_equal(batches[0].data, rows[: len(batches[0])])
        sender.register(numbers)
        sender.send(numbers, rows, to=group)
        assert sender.counts()["copied"] == 0
        batches += take(receiver, 100)
        sender.unregister(numbers)
        sender.send(numbers, to=group)
        assert sender.counts() == {"sent": 300, "failed": 0, "copied": 100, "max_lag": 0}
        batches += take(receiver, 100)
    both = np.hstack([numbers.view(np.uint8), rows])
    assert packets(batches) == [one.tobytes() for one in (*rows, *both, *numbers)]
    spread = rawlane.DatagramReceiver.spread("sim0", group, 2)
    with rawlane.DatagramSender("sim0") as sender:
        sender.send(b"once", to=group)

    async def first():
        waits = [asyncio.ensure_future(anext(one)) for one in spread]
        return await next(asyncio.as_completed(waits))

    assert packets([asyncio.run(first())]) == [b"once"]


@in_sim()
def test_frames_are_filtered_and_split_by_a_pattern():
    rows = np.stack([payload(key, 96) for key in range(40)])
    options = {"pattern": "0:14,1:32,2:64"}
    with (
        rawlane.FrameReceiver("sim0", **options) as receiver,
        rawlane.FrameSender("sim0") as sender,
    ):
        addresses = b"\xff" * 6 + sender.device.mac
        lane = receiver.join(ether_type=0x88B5)
        sender.send(addresses + b"\x88\xb6", rows)
        sender.send(addresses + b"\x88\xb5", rows, b"end")
        batches = take(receiver, 40)
        headers, left, right = map(
            np.concatenate, zip(*(one.arrays for one in batches), strict=True)
        )
        assert np.array_equal(np.hstack([left, right]), rows)
        assert headers.tobytes() == (addresses + b"\x88\xb5") * 40
        assert packets(batches) == [b"end"] * 40
        assert (batches[0].lane, batches[0].lengths[0]) == (lane, 113)

        receiver.set_pattern("0:12")
        receiver.reset(lane)
        sender.send(addresses + b"\x88\xb5", rows[0])
        assert packets(take(receiver, 1)) == [b"\x88\xb5" + rows[0].tobytes()]
        receiver.set_pattern(None)
        sender.send(addresses + b"\x88\xb5", rows[0])
        assert packets(take(receiver, 1)) == [addresses + b"\x88\xb5" + rows[0].tobytes()]
        with pytest.raises(ValueError, match="one of ether_type=, destination="):
            receiver.join(destination=sender.device.mac, all=True)


@in_sim()
def test_a_wrong_length_beyond_the_first_burst_lets_no_packet_leave():
    with rawlane.FrameSender("sim0", depth=16) as sender:
        addresses, body = b"\xff" * 6 + sender.device.mac, bytes(sender.device.mtu)
        good, tagged = addresses + b"\x88\xb5", addresses + b"\x81\0\0\7\x88\xb5"
        for bad in good + body + b"more", b"short":
            with pytest.raises(ValueError, match="packet 40 cannot be sent, so none was"):
                sender.send([good + body] * 40 + [bad])
        sender.send(tagged, body)
        assert sender.counts()["sent"] == 1


@in_sim()
def test_a_long_datagram_beyond_the_first_burst_lets_no_packet_leave():
    with rawlane.DatagramSender("sim0", depth=16) as sender:
        with pytest.raises(ValueError, match="packet 40 cannot be sent, so none was.*MTU"):
            sender.send([b"good"] * 40 + [bytes(sender.device.mtu)], to="udp://239.1.2.3:5000")
        assert sender.counts()["sent"] == 0


@in_sim()
def test_the_parts_for_which_a_card_has_no_piece_are_copied():
    arrays = np.random.default_rng(1).integers(0, 256, (6, 8, 50), np.uint8)
    with rawlane.DatagramReceiver("sim0") as receiver:
        receiver.join("udp://239.1.2.3:5000")
        for most, copied in (1, 8), (None, 8), (6, 0):
            with rawlane.DatagramSender("sim0", max_pieces=most) as sender:
                sender.register(arrays)
                sender.send(*arrays, b"", to="udp://239.1.2.3:5000")
                assert packets(take(receiver, 8)) == [row.tobytes() for row in np.hstack(arrays)]
                assert sender.counts()["copied"] == copied


@in_sim()
def test_a_signal_is_handled_while_a_neighbour_is_asked_for():
    def interrupt(_, frame):
        if frame.f_code.co_name == "resolve":
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    with rawlane.DatagramSender("sim0") as sender:
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        with pytest.raises(KeyboardInterrupt):
            for _ in range(3):
                with suppress(OSError):
                    sender.resolve("udp://192.0.2.77:5000")
        signal.setitimer(signal.ITIMER_REAL, 0)
        sender.send(b"still works", to="udp://239.1.2.3:5000")


def test_a_lack_of_privilege_has_its_errno():
    script = """import rawlane
try:
    rawlane.Receiver("eth://lo/0x88B5", unkeyed=True)
except PermissionError as refusal:
    print(refusal.errno, refusal.__cause__.errno, "CAP_NET_RAW" in str(refusal))"""
    # The root of a new user namespace has no rights over the network that it finds.
    assert (
        run("unshare", "-Ur", sys.executable, "-c", script) == f"{errno.EPERM} {errno.EPERM} True\n"
    )
