"""Has GStreamer or ffmpeg send audio or video, and checks what comes out: media.py RAWLANE PROGRAM

It has to run under `rawlane sim`, whose network has no way out.
"""

import json
import random
import socket
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "cases"))
from cases import pcap

RAWLANE, PROGRAM = sys.argv[1:]
WIDTH, HEIGHT, FRAMES = 320, 60, 12
# A second of stereo at 48 kHz.
SAMPLES = 48_000 * 2


def audio(bits):
    sends = {
        "gstreamer": f"rawaudioparse pcm-format=s{bits}be sample-rate=48000 num-channels=2"
        f" ! rtpL{bits}pay",
        "ffmpeg": f"-f s{bits}be -ar 48000 -ac 2 -i sent -c:a pcm_s{bits}be",
    }
    return "rtp", SAMPLES * bits // 8, sends[PROGRAM]


def video(layout, pixel_format, pixel_len):
    sends = {
        "gstreamer": f"rawvideoparse format={layout} width={WIDTH} height={HEIGHT} ! rtpvrawpay",
        "ffmpeg": f"-f rawvideo -pix_fmt {pixel_format} -s {WIDTH}x{HEIGHT} -i sent -c:v rawvideo",
    }
    return "st2110-20", FRAMES * WIDTH * HEIGHT * pixel_len, sends[PROGRAM]


def packets_of(sends):
    """The program's datagrams. Each is read as it comes, at the stream's own pace."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(0.1)
        port = listener.getsockname()[1]
        command = {
            "gstreamer": f"gst-launch-1.0 -q filesrc location=sent ! {sends}"
            f" ! udpsink host=127.0.0.1 port={port}",
            "ffmpeg": f"ffmpeg -nostdin -v error -re {sends} -f rtp rtp://127.0.0.1:{port}",
        }
        packets = []
        with subprocess.Popen(command[PROGRAM].split(), stdout=subprocess.DEVNULL) as sender:
            while True:
                has_ended = sender.poll() is not None
                try:
                    packets.append(listener.recv(65536))
                except TimeoutError:
                    if has_ended:
                        break
    assert sender.returncode == 0
    return packets


def payload_len(format, packet):
    """Without the RTP header, and in video without the line headers."""
    start = 12 if format == "rtp" else 20
    while format != "rtp" and struct.unpack_from(">H", packet, start - 2)[0] >> 15:
        start += 6
    return len(packet) - start


def check(format, size, sends):
    sent = random.Random(size).randbytes(size)
    Path("sent").write_bytes(sent)
    packets = packets_of(sends)
    starts = [0]
    for packet in packets:
        starts.append(starts[-1] + payload_len(format, packet))
    assert starts[-1] == size, f"{sends}: {starts[-1]} bytes came of {size}"
    count = len(packets)
    in_frame = count // FRAMES
    # Single packets of each size, the first's neighbour, and more than two frames in a row.
    lossy = {1, *range(9, count - 1, 11), *range(5 * in_frame - 2, 7 * in_frame + 3)}
    for first, lost in (0, set()), (0, lossy), (in_frame // 2, set()), (in_frame // 2, lossy):
        came = [index for index in range(first, count) if index not in lost]
        expected = bytearray(size)
        for index in came:
            expected[starts[index] : starts[index + 1]] = sent[starts[index] : starts[index + 1]]
        # Video starts with its frame, and audio with the first packet.
        del expected[: starts[came[0]] if format == "rtp" else 0]
        Path("in.pcap").write_bytes(pcap(packets[index] for index in came))
        options = ["--format", format, "-o", "out", "--report", "report.json", "--force"]
        subprocess.run([RAWLANE, "recv", "in.pcap", *options], check=True, capture_output=True)
        report, out = json.loads(Path("report.json").read_text()), Path("out").read_bytes()
        context = f"{sends}, from packet {first}: {len(out)} bytes for {len(expected)}; {report}"
        assert out == expected, context
        assert report["lost"] == count - came[0] - len(came), context


for stream in audio(16), audio(24), video("uyvy", "uyvy422", 2), video("rgb", "rgb24", 3):
    check(*stream)
