"""Public captures, against what other programs found in them. They are not ours to ship."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import rawlane
from streams import recorded

pytestmark = pytest.mark.real_captures


def find(name):
    folder = Path(os.environ["RAWLANE_CAPTURES"])
    listed = json.loads((folder / "expected.json").read_text())["captures"]
    [expected] = [one for one in listed if one["file"] == name]
    return folder / name, "{dst_ip}:{dst_port}".format(**expected["filter"]), expected


def sha256(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("difi_1msps.pcap", "difi"),
        ("rtp_2022_7_loss.pcap", "rtp"),
        ("rtp_mpegts_vlan.pcap", "rtp"),
    ],
)
def test_present_payloads_and_the_report(name, preset):
    path, dst, expected = find(name)
    with rawlane.Receiver(path, format=preset, dst=dst) as receiver:
        assert sha256(block.payload[block.present] for block in receiver) == expected["sha256"]
    assert receiver.report()["gaps"] == expected["gaps"]
    assert receiver.report() == recorded(path, f"--format {preset} --dst {dst}")[1]


def test_both_legs():
    path, dst, expected = find("rtp_2022_7_loss.pcap")
    receiver = rawlane.Receiver(path, format="rtp", dst=dst, backup="239.1.2.2:6000")
    merged = expected["also"][1]["sha256"]
    assert sha256(block.payload[block.present] for block in receiver) == merged


def test_sixteen_telescope_tiles():
    path, _, expected = find("spead_ska_low_tiles.pcapng")
    receiver = rawlane.Receiver(path, format="spead", source=["sender", "63:u8"])
    heaps = np.concatenate([block.frames for block in receiver])
    assert heaps.shape == (64, 16, 1024)
    for index, tile in enumerate(expected["also"]):
        assert sha256(heaps[:, index]) == tile["sha256"]


def test_a_camera_image():
    path, dst, expected = find("gvsp_one_image.pcapng")
    [block] = rawlane.Receiver(path, format="gvsp", dst=dst)
    assert block.complete.tolist() == [[True]]
    assert sha256(block.frames) == expected["sha256"]
