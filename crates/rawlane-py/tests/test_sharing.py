"""Blocks that another receiver shares."""

import os

import pytest
import rawlane
from streams import LAYOUT, plain, recorded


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
