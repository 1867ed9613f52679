"""Other projects' ends of the format tests: peers.py FUNCTION NUMBER..."""

import sys
from pathlib import Path

import numpy as np

THREADS = 4
SAMPLES_PER_FRAME = 4000


def send_heaps(address_bits, size, descriptor_interval, repeats_pointers):
    import spead2
    import spead2.send

    config = spead2.send.StreamConfig(max_packet_size=1472, rate=20e6)
    stream = spead2.send.UdpStream(spead2.ThreadPool(), [("239.1.2.3", 5000)], config, ttl=1)
    flavour = spead2.Flavour(4, 64, address_bits, 0)
    group = spead2.send.ItemGroup(flavour=flavour, descriptor_frequency=descriptor_interval)
    data = group.add_item(0x1000, "data", "samples", shape=(size,), dtype=np.uint8)
    time = group.add_item(0x1600, "time", "a counter", shape=(), format=[("u", address_bits)])
    heaps = np.random.default_rng(1).integers(0, 256, (60, size), np.uint8)
    stream.send_heap(group.get_start())
    for index, values in enumerate(heaps):
        if index == 30:
            stream.send_heap(group.get_heap(descriptors="all", data="none"))
        data.value, time.value = values, index
        heap = group.get_heap()
        heap.repeat_pointers = bool(repeats_pointers)
        stream.send_heap(heap)
    stream.send_heap(group.get_end())
    Path("sent").write_bytes(heaps.tobytes())


def send_data(heaps, heap_packets, repeats_pointers):
    """As an instrument does: no descriptors, and a time in each heap."""
    import spead2
    import spead2.send

    header_len = 8 + 8 * 6
    config = spead2.send.StreamConfig(max_packet_size=header_len + 1024, rate=20e6)
    stream = spead2.send.UdpStream(spead2.ThreadPool(), [("239.1.2.3", 5000)], config, ttl=1)
    group = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
    size = heap_packets * 1024
    data = group.add_item(0x1000, "data", "samples", shape=(size,), dtype=np.uint8)
    time = group.add_item(0x1600, "time", "a counter", shape=(), format=[("u", 48)])
    sent = np.random.default_rng(1).integers(0, 256, (heaps, size), np.uint8)
    for index, values in enumerate(sent):
        data.value, time.value = values, index * size
        heap = group.get_heap(descriptors="none")
        heap.repeat_pointers = bool(repeats_pointers)
        stream.send_heap(heap)
    Path("sent").write_bytes(sent.tobytes())


def open_vdif(name, mode, **options):
    import astropy.units as u
    from astropy.utils import iers
    from baseband import vdif

    iers.conf.auto_download = False
    iers.conf.auto_max_age = None
    return vdif.open(name, mode, sample_rate=500 * u.kHz, **options)


def write_vdif(version):
    from astropy.time import Time

    shape = (300 * SAMPLES_PER_FRAME, THREADS)
    samples = np.random.default_rng(1).choice([-1.0, 1.0], shape)
    options = {"samples_per_frame": SAMPLES_PER_FRAME, "nthread": THREADS, "nchan": 1, "bps": 2}
    with open_vdif("whole.vdif", "ws", edv=version, time=Time("2020-02-02"), **options) as file:
        file.write(samples)


def check_vdif(*lost):
    with open_vdif("whole.vdif", "rs") as file:
        expected, start = file.read(), file.start_time
    for index in lost:
        first = index // THREADS * SAMPLES_PER_FRAME
        expected[first : first + SAMPLES_PER_FRAME, index % THREADS] = 9
    with open_vdif("out.vdif", "rs", fill_value=9, verify=True) as file:
        assert file.start_time == start
        assert np.array_equal(file.read(), expected)


globals()[sys.argv[1]](*map(int, sys.argv[2:]))
