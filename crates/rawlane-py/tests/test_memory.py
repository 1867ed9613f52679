"""Blocks in memory of the user's: a GPU's, for which a memfd stands, and pinned host memory."""

import gc
import mmap
import runpy
import sys
import weakref

import numpy as np
import pytest
import rawlane
from gpus import CUDA, OFFSET, PINNED, Array, Gpu, Stream, described, stand_in_for_the_libraries
from streams import LAYOUT, ROOT, in_sim, payload, plain

GROUP = "udp://239.1.2.3:5000"
SMALL = LAYOUT | {"payload_len": 1000, "window": 64, "ring": 64, "block_packets": 32}


def on(gpu, stream=None, **options):
    record_event = (stream or Stream()).record
    return rawlane.Memory(gpu, dmabuf=gpu.fd, offset=OFFSET, record_event=record_event, **options)


def send(rows, **faults):
    with rawlane.Sender(GROUP, payload_len=1000, **faults) as sender:
        sender.send(rows)


def check_a_lossy_stream(has_mover):
    gpu, rows = Gpu(), np.stack([payload(key, 1000) for key in range(320)])
    memory = on(gpu, mover=gpu if has_mover else None)
    with rawlane.Receiver(GROUP, memory=memory, fill=7, idle_timeout="1s", **SMALL) as receiver:
        send(rows, drop="5%", reorder="5%")
        for block in receiver:
            expected = rows[block.first_key :][: len(block)].copy()
            expected[~block.present] = 7
            assert np.array_equal(gpu.take(block), expected)
            assert np.array_equal(gpu.take(block.device_frames), expected[:, None])
            assert np.array_equal(block.lengths, 1000 * block.present)
    report = receiver.report()
    assert report["lost"] > 0 and report["outcomes"]["placed"] > 280


@in_sim()
def test_the_card_fills_a_gpus_blocks():
    check_a_lossy_stream(False)


@in_sim("--no-roce")
def test_or_the_users_functions_do():
    check_a_lossy_stream(True)
    gpu = Gpu()
    gpu.read = lambda source, size: b"?"
    with pytest.raises(OSError, match="test pattern.*read gave 1 bytes") as refusal:
        rawlane.Receiver(GROUP, memory=on(gpu, mover=gpu), **SMALL)
    assert isinstance(refusal.value.__cause__, ValueError)


@in_sim()
def test_the_capsule_names_the_device_and_keeps_the_block_until_the_event():
    gpu, stream = Gpu(), Stream()
    memory = on(gpu, stream)
    with rawlane.Receiver(GROUP, memory=memory, **SMALL) as receiver:
        send(np.ones(200_000, np.uint8))
        block = receiver.recv(30)
    assert "32 of 32 slots present, 1000 bytes" in repr(block)
    for read in [
        lambda: block.payload,
        lambda: block.frames,
        lambda: block.packet(0),
        lambda: np.asarray(block),
        block.tobytes,
    ]:
        with pytest.raises(ValueError, match="CPU cannot read"):
            read()
    with pytest.raises(BufferError, match="lent where it is"):
        block.__dlpack__(dl_device=(1, 0))

    capsule = block.__dlpack__()
    old = described(capsule)
    assert (old.device, old.shape, old.flags) == (CUDA, (32, 1000), None)
    assert gpu.read(old.address, 32_000) == b"\1" * 32_000
    block = read = None
    gc.collect()
    assert stream.events == 0
    for same in [memory, on(gpu)]:
        with pytest.raises(ValueError, match="another receiver has this memory"):
            rawlane.Receiver(GROUP, memory=same, **SMALL)

    stream.is_idle.clear()
    kept = weakref.ref(memory._receiving()[0])
    del capsule
    rawlane.Memory(bytearray(1))._claim_to_receive()
    assert stream.events == 1 and kept() is not None
    stream.is_idle.set()
    rawlane.Receiver(GROUP, memory=memory, **SMALL).close()
    assert kept() is None


@in_sim()
def test_part_of_a_gpus_array_is_sent_after_the_work_on_it():
    gpu, stream, rows = Gpu(), Stream(), np.stack([payload(key, 1000) for key in range(50)])
    gpu.write(gpu.address + 3000, rows.tobytes())
    part = Array(gpu.array[3000:53_000], CUDA)
    with (
        rawlane.Receiver(GROUP, packets=50, **SMALL) as receiver,
        rawlane.Sender(GROUP, payload_len=1000) as sender,
    ):
        with pytest.raises(ValueError, match="first register"):
            sender.send(part)
        sender.register(on(gpu, stream))
        sender.send(part)
        assert stream.events == 1
        assert np.array_equal(np.concatenate([block.payload for block in receiver]), rows)


@pytest.mark.parametrize(
    "arguments", ["cupy_power.py", "torch_power.py", "torch_power.py --pinned"]
)
@in_sim()
def test_the_examples(arguments):
    class Fed(rawlane.Receiver):
        def __enter__(self):
            with rawlane.Sender(GROUP, payload_len=8192) as sender:
                sender.send(np.tile(np.int8([3, -3]), 300 * 4096))
            return self

    stream, rawlane.Receiver = stand_in_for_the_libraries(), Fed
    example, *options = arguments.split()
    sys.argv = [example, GROUP, *options]
    sys.path.append(str(ROOT / "examples"))
    names = runpy.run_path(ROOT / "examples" / example)
    assert (names["power"], names["report"]["outcomes"]["placed"]) == (9, 300)
    assert stream.events > 0


def test_pinned_memory_is_lent_as_such_but_for_blocks_that_are_all_lost(capture):
    host = np.frombuffer(mmap.mmap(-1, 4 << 20), np.uint8)
    path = capture(plain(key) for key in [*range(32), *range(64, 96)])
    memory = rawlane.Memory(Array(host, PINNED))
    options = LAYOUT | {"payload_len": 64, "block_packets": 32}
    first, lost, _ = rawlane.Receiver(path, memory=memory, **options)
    assert np.shares_memory(first.payload, host) and np.shares_memory(np.from_dlpack(first), host)
    assert np.array_equal(first.payload[5], payload(5))
    for block, device in [(first, PINNED), (lost, (1, 0))]:
        tensor = described(block.__dlpack__(max_version=(1, 0)))
        assert (block.__dlpack_device__(), tensor.device, tensor.flags) == (device, device, 1)
    assert described(first.__dlpack__(max_version=(1, 0), dl_device=(1, 0))).device == (1, 0)
    with pytest.raises(ValueError, match="in host memory"):
        _ = first.device_payload


def test_receivers_may_have_parts_of_one_array_that_do_not_overlap(capture):
    path, host, half = capture([plain(0)]), np.frombuffer(mmap.mmap(-1, 8 << 20), np.uint8), 4 << 20

    def first_block(part):
        return rawlane.Receiver(path, memory=rawlane.Memory(part), payload_len=64, **LAYOUT).recv()

    low = first_block(host[:half])
    with pytest.raises(ValueError, match="another receiver has this memory"):
        first_block(host[half - 64 :])
    assert first_block(host[half:]).tobytes() == low.tobytes()


def test_wrong_memory_is_refused_with_the_fix(capture):
    path, gpu, rows = capture([plain(0)]), Gpu(), np.zeros((64, 64), np.uint8)
    for make, words in [
        (lambda: rawlane.Memory(b"fixed"), "writable"),
        (lambda: rawlane.Memory(rows[:, ::2]), "one piece"),
        (lambda: rawlane.Memory(Array(rows.T, CUDA)), "one piece"),
        (lambda: rawlane.Memory(bytearray()), "no bytes"),
        (lambda: rawlane.Memory(np.empty(9, object)), "Python objects"),
        (lambda: rawlane.Memory(rows, dmabuf=gpu.fd), "host memory"),
        (lambda: rawlane.Memory(gpu, offset=4096), "offset="),
        (lambda: rawlane.Memory(gpu, dmabuf=gpu.fd, offset=OFFSET), "record_event="),
        (lambda: rawlane.Memory(gpu, dmabuf=gpu.fd, record_event=print), "misaligned"),
        (lambda: rawlane.Memory(gpu, dmabuf=-1, record_event=print), "no descriptor"),
        (lambda: rawlane.Memory(rows), "need more memory"),
        (lambda: on(gpu), "this is a capture"),
    ]:
        with pytest.raises(ValueError, match=words):
            rawlane.Receiver(path, memory=make(), payload_len=64, **LAYOUT)
    with pytest.raises(TypeError, match="is a function"):
        rawlane.Memory(gpu, record_event=Stream())
    with pytest.raises(TypeError, match=r"rawlane.Memory\(array\)"):
        rawlane.Receiver(path, memory=rows, **LAYOUT)
