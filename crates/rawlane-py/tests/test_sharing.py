"""Blocks that another receiver shares."""

import os
import subprocess
import sys

import pytest
import rawlane
from streams import LAYOUT, free_address, plain, recorded


def test_a_consumer_gets_what_the_command_would_record(capture):
    path, name = capture(map(plain, range(30))), f"python-{os.getpid()}"
    with rawlane.Receiver(path, **LAYOUT, share=name) as sharing:
        with pytest.raises(ValueError, match="no options"):
            rawlane.Receiver(f"shm://{name}", window=8)
        with rawlane.Receiver(f"shm://{name}") as consumer:
            seen = b"".join(block.tobytes() for block in consumer)
        assert seen == b"".join(block.tobytes() for block in sharing)
    assert seen == recorded(path, "--header-len 8 --seq 0:u64be")[0]
    assert (consumer.report()["received"], sharing.report()["unconsumed"]) == (30, 0)


def test_a_consumer_that_holds_all_of_a_live_stream_is_told():
    address, name, held = free_address(), f"held-{os.getpid()}", []
    options = "--header-len 8 --seq 0:u64be --payload-len 1024 --window 16 --block-packets 16"
    command = f"recv {address} {options} --memory 1MiB --max-fill 0 --share {name}"
    feed = f"import rawlane\ns = rawlane.Sender('{address}', rate='2kpps')\ns.send(bytes(1 << 27))"
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "rawlane", *command.split()], stderr=subprocess.PIPE
        )
    ]
    try:
        assert any(line.startswith(b"listening") for line in started[0].stderr)
        started.append(subprocess.Popen([sys.executable, "-c", feed]))
        with rawlane.Receiver(f"shm://{name}") as consumer, pytest.raises(BufferError):
            held.extend(consumer)
    finally:
        for process in started:
            process.kill()
            process.communicate()
    assert len(held) >= 4
