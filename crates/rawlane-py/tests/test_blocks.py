"""What a block holds, from captures."""

import gc
import struct

import numpy as np
import pytest
import rawlane
from streams import EPOCH_NS, LAYOUT, payload, plain, recorded, rtp, sls, spead_heaps

ARRIVALS = [10, 12, 11, 14, 15, 15, 16, 19]
PRESENT = [key in ARRIVALS for key in range(10, 20)]


@pytest.fixture
def block(capture):
    [block] = rawlane.Receiver(capture(map(plain, ARRIVALS)), **LAYOUT, fill=0xEE)
    return block


def test_a_row_for_each_key_from_the_first_to_the_last(block):
    assert (block.first_key, len(block), block.payload.shape) == (10, 10, (10, 64))
    assert block.present.tolist() == PRESENT
    assert np.array_equal(block.payload[block.present], [payload(k) for k in sorted({*ARRIVALS})])
    assert (block.payload[~block.present] == 0xEE).all()
    assert block.lengths.tolist() == [64 * present for present in PRESENT]
    assert "7 of 10" in repr(block)


def test_headers_and_times_are_the_packets_own_or_zero(block):
    assert block.headers.view(">u8").ravel().tolist() == [10, 11, 12, 0, 14, 15, 16, 0, 0, 19]
    times = [EPOCH_NS + 1000 * ARRIVALS.index(k) if k in ARRIVALS else 0 for k in range(10, 20)]
    assert block.timestamps.tolist() == times


def test_arrays_are_borrowed_and_cannot_be_made_writable(block):
    for array in block.payload, block.present, block.timestamps, block.frames, block.packet(0):
        assert not array.flags.owndata
        with pytest.raises(ValueError):
            array.flags.writeable = True
    assert np.shares_memory(block.payload, block.packet(-1))
    assert np.shares_memory(block.payload, np.asarray(block))


def test_dlpack_lends_the_payload_or_copies_it_for_an_old_consumer(block):
    class OldConsumer:
        def __dlpack__(self, **_):
            return block.__dlpack__()

    lent, copied = np.from_dlpack(block), np.from_dlpack(OldConsumer())
    assert np.shares_memory(lent, block.payload) and not lent.flags.writeable
    assert np.array_equal(copied, block.payload) and not np.shares_memory(copied, block.payload)
    assert block.__dlpack_device__() == (1, 0)


@pytest.mark.parametrize("keep", [lambda block: block.payload[3:5].T, np.from_dlpack])
def test_an_array_outlives_its_block_and_receiver_while_memory_is_reused(capture, keep):
    path = capture(plain(key, 1024) for key in range(3000))
    with rawlane.Receiver(path, **LAYOUT, window=16, block_packets=16, memory="512K") as receiver:
        kept = keep(next(receiver))
        before = kept.copy()
        gc.collect()
        addresses = [block.payload.ctypes.data for block in receiver]
    assert len(set(addresses)) < len(addresses) / 4
    del receiver
    gc.collect()
    assert before.all() and np.array_equal(kept, before)


def test_a_block_that_is_wholly_lost_has_every_array(capture):
    path = capture(map(plain, [*range(16), *range(64, 80)]))
    lost = list(rawlane.Receiver(path, **LAYOUT, block_packets=16))[2]
    assert (lost.first_key, lost.headers.shape, lost.packet(0)) == (32, (16, 8), None)
    for array in lost.payload, lost.present, lost.headers, lost.timestamps, lost.lengths:
        assert len(array) == 16 and not array.any()
    with pytest.raises(IndexError):
        lost.packet(16)


def test_payloads_of_any_length(capture):
    sizes = [100, 3, 0, 700, 41]
    packets = [plain(key, size) for key, size in enumerate(sizes)]
    [block] = rawlane.Receiver(capture(packets), **LAYOUT)
    assert block.lengths.tolist() == sizes
    assert [block.packet(slot).tobytes() for slot in range(5)] == [one[8:] for one in packets]


def test_bytes_and_report_equal_the_commands(capture):
    path = capture([*map(rtp, [65533, 65535, 65534, 65534, 65538]), b"junk", rtp(65539)[:40]])
    with rawlane.Receiver(str(path), format="rtp") as receiver:
        written = b"".join(block.tobytes() for block in receiver)
    assert (written, receiver.report()) == recorded(path, "--format rtp")
    assert receiver.report()["gaps"] == [[65536, 2]]


@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_backup_leg_mends_the_loss(capture, in_one_file):
    first = [(rtp(key), 1, 5000) for key in range(50) if key not in (7, 8)]
    second = [(rtp(key), 1, 5002) for key in range(50) if key not in (8, 30)]
    path = capture(first + second * in_one_file)
    backup = "239.1.2.3:5002" if in_one_file else capture(second, "backup.pcap")
    receiver = rawlane.Receiver(path, format="rtp", backup=backup)
    [block] = receiver
    assert np.flatnonzero(~block.present).tolist() == [8]
    assert [leg["lost"] for leg in receiver.report()["legs"]] == [2, 2]


def sourced(time, source):
    return struct.pack(">IB", time, source) + bytes([time, source] * 4)


SOURCED = {"header_len": 5, "seq": "0:u32be", "source": ["4:u8"]}


def test_sources_are_an_axis(capture):
    path = capture(sourced(t, s) for t in range(20) for s in (9, 2, 5) if (t, s) != (6, 5))
    receiver = rawlane.Receiver(path, **SOURCED)
    [block] = receiver
    assert receiver.sources == ["2", "5", "9"]
    assert block.frames.shape == (20, 3, 8) and np.shares_memory(block.frames, block.payload)
    assert block.frames[7, :, :2].tolist() == [[7, 2], [7, 5], [7, 9]]
    assert np.argwhere(~block.complete).tolist() == [[6, 1]]
    assert block.grid(block.headers)[3, :, 0, 4].tolist() == [2, 5, 9]
    with pytest.raises(ValueError, match="60 slots"):
        block.grid(block.complete)


def test_a_time_that_is_cut_short_is_kept_and_incomplete(capture):
    path = capture(sourced(time, source) for time in range(20) for source in range(3))
    [block] = rawlane.Receiver(path, **SOURCED, sources=range(3), packets=7)
    assert block.complete.tolist() == [[True] * 3, [True] * 3, [True, False, False]]
    assert block.frames[2, 0, 0] == 2


def test_detector_frames(capture):
    cells = [(f, m, p) for f in range(5, 11) for p in range(4) for m in range(2)]
    path = capture(sls(*cell, 16) for cell in cells if cell != (7, 1, 2))
    [block] = rawlane.Receiver(path, format="sls", fill=0xFF)
    assert (block.first_key // block.packets_per_frame, block.frames.shape) == (5, (6, 2, 64))
    assert block.frames.view("<u2")[2, 1, ::8].tolist() == [7200, 7201, 0xFFFF, 7203]
    assert np.argwhere(~block.complete).tolist() == [[2, 1]]


def test_the_heaps_of_sixteen_spead2_senders(capture):
    sent, packets = spead_heaps(16, 20, 8192)
    kept = [(data, 4000 + at[2], 5000) for *at, data in packets if at != [9, 2, 3]]
    blocks = list(rawlane.Receiver(capture(kept), format="spead", source="sender"))
    heaps = np.concatenate([block.frames for block in blocks])
    complete = np.concatenate([block.complete for block in blocks])
    assert heaps.shape == sent.shape and np.argwhere(~complete).tolist() == [[9, 3]]
    assert np.array_equal(heaps[complete], sent[complete])


def test_a_block_gives_the_items_of_each_heap(capture):
    def packet(heap, part):
        items = [(1, heap), (2, 32), (3, 16 * part), (4, 16), (0x1600, 500 * heap)][: 5 - part]
        pointers = [(1 << 63 | id_ << 48 | value).to_bytes(8, "big") for id_, value in items]
        return bytes([0x53, 4, 2, 6, 0, 0, 0, len(items)]) + b"".join(pointers) + bytes(16)

    packets = [packet(heap, part) for heap in range(20) for part in range(2)]
    (block,) = rawlane.Receiver(capture(packets), format="spead")
    assert block.items(-1) == {1: 19, 2: 32, 0x1600: 9500}


def test_a_block_names_its_segment(capture):
    packets = [*map(plain, range(200)), *(plain(key, 32) for key in range(200, 400))]
    receiver = rawlane.Receiver(capture(packets), **LAYOUT)
    shapes = [(block.segment, block.payload.shape) for block in receiver]
    assert shapes == [(0, (200, 64)), (1, (200, 32))]
    assert receiver.report()["segments"][1]["cause"] == "payload_len"


def test_a_function_gets_the_packets_that_fit_nowhere(capture):
    packets, kept = [*map(plain, range(100))], []
    packets.insert(80, plain(1 << 40))
    receiver = rawlane.Receiver(
        capture(packets), **LAYOUT, on_unplaced=lambda *packet: kept.append(packet)
    )
    assert sum(map(len, receiver)) == 100
    [(frame, time)] = kept
    assert (frame[42:], time) == (plain(1 << 40), EPOCH_NS + 80_000)


def test_without_a_key_every_payload_is_kept_in_order_of_arrival(capture):
    packets = [payload(key % 7, 10 + key % 50).tobytes() for key in range(300)]
    blocks = rawlane.Receiver(capture(packets), unkeyed=True)
    assert b"".join(block.tobytes() for block in blocks) == b"".join(packets)


def test_what_a_stream_says_of_itself(capture):
    def difi(first, tag, rest):
        words = [first << 16 | 10, 7, 0, 0, 1000]
        return np.array(words, ">u4").tobytes() + (tag * 10**9).to_bytes(8, "big") + rest

    context = difi(0x49E0, 0, bytes([8, 0, 0, 0]) + (10**8 << 20).to_bytes(8, "big"))
    data = [difi(0x18E0 | tag & 15, tag, bytes(12)) for tag in range(20)]
    path = capture([context, *data])
    with rawlane.Receiver(path, format="difi", control=True, start_at="1000.002") as receiver:
        [block] = receiver
        assert receiver.control() == [context]
    assert (block.segment, block.context[0]["frequency"]) == (0, 1e8)
    assert block.fields(0)["stream_id"] == 7
    assert block.field("fraction")[:2].tolist() == [2 * 10**9, 3 * 10**9]
    assert block.stream_times[0] == 1_000_002_000_000
    with pytest.raises(KeyError, match="stream_id"):
        block.field("ssrc")
