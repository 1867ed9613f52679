"""Gap events, retransmissions, and blocks in an event loop."""

import asyncio
import select

import pytest
import rawlane
from streams import LAYOUT, free_address, payload, plain, send_to


def test_a_gap_is_told_while_recv_waits_and_is_filled_by_a_retransmission():
    def on_gap_event(event):
        events.append(event)
        if event.state == "opened":
            receiver.push_retransmission(plain(event.key))

    address, events = free_address(), []
    options = {**LAYOUT, "payload_len": 64, "window": 8, "latency": "100s", "packets": 40}
    with rawlane.Receiver(address, **options, on_gap_event=on_gap_event) as receiver:
        send_to(address, map(plain, range(30)))
        blocks = [receiver.recv(60)]
        send_to(address, (plain(key) for key in range(30, 38) if key != 33))
        while sum(map(len, blocks)) < 38:
            blocks.append(receiver.recv(60))
    assert b"".join(block.tobytes() for block in blocks) == b"".join(map(payload, range(38)))
    assert events == [("opened", 33, 1, 0), ("filled", 33, 1, 0)]


def test_every_gap_is_given_up_before_the_end(capture):
    path, events = capture(plain(key) for key in range(9) if key not in (4, 5)), []
    with rawlane.Receiver(path, **LAYOUT, on_gap_event=events.append) as receiver:
        [block] = receiver
        assert events[-1] == rawlane.GapEvent("given_up", key=4, keys=2, source=0)
        assert (block.segment_cause, block.follows_miss) == ("start", False)
    with rawlane.Receiver(path, **LAYOUT) as receiver, pytest.raises(ValueError, match="no gaps"):
        receiver.push_retransmission(plain(4))


def test_async_for_does_not_take_a_callbacks_timeout_for_its_own(capture):
    def on_gap_event(_):
        if failures:
            raise failures.pop()

    async def blocks(receiver):
        return [block async for block in receiver]

    path = capture(plain(key) for key in range(9) if key != 4)
    failures = [TimeoutError("the server is silent")]
    with rawlane.Receiver(path, **LAYOUT, on_gap_event=on_gap_event) as receiver:
        with pytest.raises(TimeoutError, match="the server is silent"):
            asyncio.run(blocks(receiver))
        assert len(asyncio.run(blocks(receiver))) == 1


def test_the_descriptor_is_readable_for_a_block_and_for_the_end():
    address = free_address()
    with rawlane.Receiver(address, **LAYOUT, latency="1ms", payload_len=64) as receiver:
        assert not select.select([receiver], [], [], 0)[0]
        send_to(address, [plain(0)])
        assert select.select([receiver], [], [], 60)[0] and len(receiver.recv(0)) == 1
        assert not select.select([receiver], [], [], 0)[0]
        receiver.stop()
        assert select.select([receiver], [], [], 60)[0] and receiver.recv(0) is None


def test_one_event_loop_serves_several_streams():
    async def slots(first_key):
        address = free_address()
        with rawlane.Receiver(address, **LAYOUT, packets=20) as receiver:
            packets = map(plain, range(first_key, first_key + 20))
            asyncio.get_running_loop().call_soon(send_to, address, packets)
            return [
                block.first_key + slot async for block in receiver for slot in range(len(block))
            ]

    async def both():
        return await asyncio.gather(slots(0), slots(100))

    assert asyncio.run(both()) == [[*range(20)], [*range(100, 120)]]
