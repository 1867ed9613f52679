"""Other projects' ends of the format tests: peers.py FUNCTION NUMBER..."""

import socket
import subprocess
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


def send(options):
    command = ["rawlane", "send", "in", "udp://127.0.0.1:5004", *options.split()]
    return subprocess.Popen(command)


def take_heaps():
    import spead2
    import spead2.recv

    items = "--seq item:0x1600 --seq-step 4096 --source item:0x4101 --sources 3,9"
    for options, size in [("", 1024), (f"--packets-per-frame 6 {items}", 6144)]:
        data = np.random.default_rng(1).bytes(20 * size + (0 if options else 77))
        Path("in").write_bytes(data)
        stream = spead2.recv.Stream(spead2.ThreadPool())
        stream.add_udp_reader(5004, bind_hostname="127.0.0.1")
        sender, group, got = send(f"--format spead {options}"), spead2.ItemGroup(), []
        # Only the stop heap ends this.
        for heap in stream:
            if "data" in group.update(heap):
                got.append({name: item.value for name, item in group.items()})
        stream.stop()
        assert sender.wait() == 0
        assert b"".join(bytes(heap["data"]) for heap in got) == data
        if options:
            expected = [(4096 * time, source) for time in range(2, 12) for source in (3, 9)]
            assert [(heap["item_1600"], heap["item_4101"]) for heap in got] == expected


def datagrams(options, count):
    """They are sent with a class of service and from a stated port."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        listener.bind(("127.0.0.1", 5004))
        listener.settimeout(60)
        sender = send(f"{options} --dscp 34 --source-port 6000")
        messages = [listener.recvmsg(9000, 64) for _ in range(count)]
    assert sender.wait() == 0
    assert {(extra[0][2][0] >> 2, port) for _, extra, _, (_, port) in messages} == {(34, 6000)}
    return b"".join(message[0] for message in messages)


def take_vdif():
    from astropy.time import Time
    from baseband import vdif

    write_vdif(3)
    whole = Path("whole.vdif").read_bytes()
    Path("in").write_bytes(whole)
    assert datagrams("--format vdif", 300 * THREADS) == whole

    payloads = np.frombuffer(whole, np.uint8).reshape(300, THREADS, 1032)[:, :, 32:]
    Path("in").write_bytes(payloads.tobytes())
    options = "--format vdif --sources 0-3 --payload-len 1000 --sample-rate 500k"
    Path("out.vdif").write_bytes(datagrams(options, 300 * THREADS))
    # It finds the sample rate for itself.
    with open_vdif("whole.vdif", "rs") as theirs, vdif.open("out.vdif", "rs") as ours:
        assert ours.sample_rate == theirs.sample_rate
        assert abs(ours.start_time.unix - Time.now().unix) < 600
        assert np.array_equal(ours.read(), theirs.read())


globals()[sys.argv[1]](*map(int, sys.argv[2:]))
