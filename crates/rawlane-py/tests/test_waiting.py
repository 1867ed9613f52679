"""Threads, signals and held blocks: no wait is for ever."""

import collections
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import rawlane
from streams import LAYOUT, free_address, pcap, plain, send_to

TIGHT = {**LAYOUT, "payload_len": 1024, "window": 16, "block_packets": 16, "memory": "512K"}


@contextmanager
def ctrl_c():
    """The timer is Python code, so it also needs the wait to let go of the GIL."""
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        yield
    timer.join()
    signal.signal(signal.SIGINT, before)


def test_a_receiver_goes_on_after_ctrl_c_and_after_a_timeout():
    address = free_address()
    with rawlane.Receiver(address, **LAYOUT, packets=3, flush_after="20ms") as receiver:
        with ctrl_c():
            next(receiver)
        for timeout in 0, 0.07:
            with pytest.raises(TimeoutError):
                receiver.recv(timeout)
        with pytest.raises(ValueError, match="0 or more"):
            receiver.recv(-1)
        send_to(address, map(plain, range(3)))
        assert receiver.recv(float("inf")).first_key == 0


def test_ctrl_c_ends_the_wait_for_a_pipe():
    os.mkfifo("pipe")
    with ctrl_c():
        rawlane.Receiver("pipe", **LAYOUT)
    open("pipe", "wb").close()

    reading, writing = os.pipe()
    os.write(writing, pcap(map(plain, range(5))))
    with rawlane.Receiver(f"/dev/fd/{reading}", **LAYOUT) as receiver, ctrl_c():
        next(receiver)
    assert receiver.report()["received"] == 5


def test_ctrl_c_ends_a_slow_send_and_the_keys_go_on():
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        address = f"udp://127.0.0.1:{sink.getsockname()[1]}"
        with rawlane.Sender(address, payload_len=1, rate="20pps") as sender:
            with ctrl_c():
                sender.send(b"a" * 100_000)
            sender.send(b"z")
        sent = sender.report()["sent"]
        packets = [sink.recv(100) for _ in range(sent)]
    assert packets[-1] == (sent - 1).to_bytes(8) + b"z"


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_another_thread_ends_the_loop(ending):
    receiver = rawlane.Receiver(free_address(), **LAYOUT)
    timer = threading.Timer(0.2, getattr(receiver, ending))
    timer.start()
    assert list(receiver) == []
    timer.join()


def test_packets_are_taken_while_python_does_something_else():
    address = free_address()
    with rawlane.Receiver(address, **LAYOUT, payload_len=64) as receiver:
        send_to(address, map(plain, range(100)))
        while receiver.report()["received"] < 100:
            time.sleep(0.01)
        receiver.stop()
        assert sum(block.present.sum() for block in receiver) == 100


def test_holding_a_whole_capture_is_an_error_that_loses_nothing(capture):
    receiver = rawlane.Receiver(capture(plain(key, 1024) for key in range(2000)), **TIGHT)
    held = []
    with pytest.raises(BufferError, match=r"copy\(\).*memory="):
        held.extend(receiver)
    slots = sum(map(len, held))
    held.clear()
    assert 64 <= slots < 2000
    assert slots + sum(map(len, receiver)) == 2000 and receiver.report()["lost"] == 0


def test_closing_does_not_wait_for_held_blocks(capture):
    path, held = capture(plain(key, 1024) for key in range(2000)), []
    with pytest.raises(BufferError), rawlane.Receiver(path, **TIGHT) as receiver:
        held.extend(receiver)
    assert receiver.report()["received"] >= sum(map(len, held))


def test_holding_a_live_stream_is_counted_as_overrun():
    address, held = free_address(), []
    with rawlane.Receiver(address, **TIGHT, idle_timeout=2) as receiver:
        with rawlane.Sender(address, rate="2kpps") as sender:
            sender.send(bytes(1024 * 1500))
        with suppress(BufferError):
            held.extend(receiver)
    report = receiver.report()
    assert report["outcomes"]["overrun"] > 0
    assert sum(block.present.sum() for block in held) <= report["outcomes"]["placed"] < 1500


def test_a_live_stream_that_only_overruns_is_an_error():
    address, held = free_address(), []
    feed = f"import rawlane\ns = rawlane.Sender('{address}', rate='2kpps')\ns.send(bytes(1 << 27))"
    with rawlane.Receiver(address, **TIGHT, max_fill=0) as receiver:
        sender = subprocess.Popen([sys.executable, "-c", feed])
        try:
            with pytest.raises(BufferError):
                held.extend(receiver)
            held.clear()
            assert any(block.present.all() for block in receiver)
        finally:
            sender.kill()
            sender.wait()


def test_silence_after_an_overrun_is_no_error():
    address = free_address()
    with rawlane.Receiver(address, **TIGHT, flush_after="20ms") as receiver:
        with rawlane.Sender(address, rate="5kpps") as sender:
            while not receiver.report()["outcomes"]["overrun"]:
                sender.send(bytes(1024 * 500))
        recent = collections.deque(maxlen=5)
        with pytest.raises(TimeoutError):
            while True:
                recent.append(receiver.recv(1.5))


def test_a_dropped_receiver_lets_go_of_its_port():
    address = free_address()
    receiver = rawlane.Receiver(address, **LAYOUT)
    with pytest.raises(OSError, match=address.rpartition(":")[2]):
        rawlane.Receiver(address, **LAYOUT)
    del receiver
    rawlane.Receiver(address, **LAYOUT).close()


def test_cores_pin_the_receiving_thread_alone():
    allowed = os.sched_getaffinity(0)
    before = set(os.listdir("/proc/self/task"))
    with rawlane.Receiver(free_address(), **LAYOUT, cores=[max(allowed)]):
        [thread] = set(os.listdir("/proc/self/task")) - before
        assert os.sched_getaffinity(int(thread)) == {max(allowed)}
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_is_told_that_the_thread_is_not_there():
    with rawlane.Receiver(free_address(), **LAYOUT) as receiver:
        if (child := os.fork()) == 0:
            try:
                receiver.recv(5)
            except RuntimeError as error:
                os._exit(7 if "fork" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
