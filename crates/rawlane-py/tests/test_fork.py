"""Children that are forked and never exec, as those of multiprocessing."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import rawlane
from streams import LAYOUT, free_address, payload, plain, python_in_sim, send_to

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

FORK = multiprocessing.get_context("fork")


@contextmanager
def child(afterwards):
    """It lives through the `with` block, and then calls its function, which must pass."""
    ended = FORK.Event()

    def work():
        assert ended.wait(60)
        afterwards()

    process = FORK.Process(target=work)
    process.start()
    try:
        yield
    finally:
        ended.set()
        process.join()
    assert process.exitcode == 0


def assert_sound(block):
    keys = range(block.first_key, block.first_key + len(block))
    assert block.payload.tobytes() == b"".join(payload(key).tobytes() for key in keys)
    assert block.present.all()
    assert block.headers.view(">u8").ravel().tolist() == list(keys)
    assert (block.timestamps // 1000 % 10**6).tolist() == list(keys)


@contextmanager
def sharing(capture):
    """The command, with a stream that is many times its memory, and the address of its blocks."""
    name = f"fork-{os.getpid()}"
    options = "--header-len 8 --seq 0:u64be --window 4 --block-packets 16 --memory 64KiB"
    command = f"recv {capture(map(plain, range(5000)))} {options} --share {name} --gaps /dev/null"
    with subprocess.Popen(
        [sys.executable, "-m", "rawlane", *command.split()], stderr=subprocess.PIPE
    ) as recv:
        try:
            assert any(line.startswith(b"waiting") for line in recv.stderr)
            yield recv, f"shm://{name}"
        finally:
            recv.kill()


def test_a_child_that_drops_a_shared_block_leaves_its_parents_alone(capture):
    with sharing(capture) as (_, address), rawlane.Receiver(address) as consumer:
        held = [next(consumer)]
        with child(held.clear):
            pass
        assert sum(map(len, consumer)) == 5000 - 16
        assert_sound(held[0])


def test_a_childs_shared_blocks_stay_as_they_were_when_its_parent_drops_them(capture):
    with sharing(capture) as (_, address), rawlane.Receiver(address) as consumer:
        held = [next(consumer) for _ in range(3)]
        early_array = held[1].payload
        expected = early_array.copy()

        def check():
            assert (early_array == expected).all()
            for block in held:
                assert_sound(block)

        with child(check):
            held.clear()
            early_array = None
            assert sum(map(len, consumer)) == 5000 - 3 * 16


def test_closing_frees_the_port_and_the_name_while_a_child_lives():
    address, name = free_address(), f"closed-{os.getpid()}"
    first = rawlane.Receiver(address, **LAYOUT, share=name)
    sender = rawlane.Sender(address)
    with child(lambda: (first.close(), sender.close())):
        first.close()
        with rawlane.Receiver(address, **LAYOUT, share=name, packets=3) as second:
            send_to(address, map(plain, range(3)))
            assert sum(map(len, second)) == 3
    sender.close()


HOARDER = """
import os, signal, sys, rawlane
consumer, held = rawlane.Receiver(sys.argv[1]), []
try:
    held.extend(consumer)
except BufferError:
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_consumers_blocks_come_back_while_its_child_lives(capture):
    with sharing(capture) as (recv, address):
        hoard = [sys.executable, "-c", HOARDER, address]
        with subprocess.Popen(hoard, stdin=subprocess.PIPE) as hoarder:
            assert recv.wait(60) == 0
            assert hoarder.wait() == -9


ON_THE_CARD = """
import os, rawlane
group, data = "udp://239.1.2.3:5000", os.urandom(100_000)
options = {"header_len": 8, "seq": "0:u64be", "payload_len": 1000, "backend": "mlx5"}
with rawlane.Receiver(group, **options) as receiver:
    with rawlane.Sender(group, **options) as sender:
        sender.send(data)
    blocks = []
    while sum(map(len, blocks)) < 100:
        blocks.append(next(receiver))
    if (child := os.fork()) == 0:
        os._exit(b"".join(block.tobytes() for block in blocks) != data)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_child_can_read_a_block_that_the_card_wrote():
    assert python_in_sim(ON_THE_CARD) == "0\n"


def test_a_stop_in_a_child_does_not_wake_the_parent():
    def rings():
        lines = []
        for descriptor in Path("/proc/self/fdinfo").iterdir():
            with suppress(FileNotFoundError):
                lines += descriptor.read_text().splitlines()
        return [line for line in lines if line.startswith("eventfd-count")]

    def stop():
        before = rings()
        blocks.stop()
        batches.stop()
        assert before and rings() == before

    with (
        rawlane.Receiver(free_address(), **LAYOUT) as blocks,
        rawlane.DatagramReceiver("lo") as batches,
    ):
        with pytest.raises(TimeoutError):
            blocks.recv(0.1)
        with child(stop):
            pass
