"""The examples in the manual, and the one in examples/."""

import os
import re
import sys
from pathlib import Path

import numpy as np
from streams import RAWLANE, ROOT, python_in_sim, run, sls, spead_heaps, tone


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_example(capture_name):
    [example] = [one for one in examples("python.md", "python") if f'"{capture_name}"' in one]
    names = {}
    exec(example, names)  # noqa: S102
    return names


def test_no_example_is_left_out():
    assert len(examples("python.md", "python")) == 8


WITH_A_FEED = """
import sys, rawlane
def fed(kind):
    class Fed(kind):
        def __enter__(self):
            with rawlane.Sender("udp://239.1.2.1:6000", format="rtp", first_key=0) as feed:
                feed.send(bytes(100 * 1024))
            return self
    return Fed
rawlane.Receiver, rawlane.Recorder = fed(rawlane.Receiver), fed(rawlane.Recorder)
for example in sys.argv[1:]:
    exec(example)
print(payloads.shape[1], feed.report()["received"], rows.shape[1])
"""


def test_the_live_examples():
    live = [one for one in examples("python.md", "python") if "udp://" in one]
    said = python_in_sim(WITH_A_FEED, *live).splitlines()
    assert sum(int(line.split()[0]) for line in said if "from key" in line) == 100
    assert [line for line in said if "from key" not in line] == [
        "0 packets lost",
        "102400 bytes written",
        "514 packets sent",
        "1032 bytes in a datagram",
        "1024 100 1024",
    ]


def test_many_sources(capture):
    sent, packets = spead_heaps(3, 12, 4096)
    capture(((data, 4000 + sender, 5000) for _, _, sender, data in packets), "antennas.pcap")
    power = run_example("antennas.pcap")["power"]
    assert np.allclose(power, np.square(sent.view(np.int8).astype(float)).mean(axis=2))


def test_detector_frames(capture):
    capture((sls(f, 0, p, 8192) for f in range(4, 10) for p in range(128)), "detector.pcap")
    names = run_example("detector.pcap")
    assert names["first_frame"] == 8
    assert names["whole"][1, 0, ::4, 0].tolist() == list(range(9000, 9128))


def test_iq_samples(capture):
    packets, rows = tone(100, 12_345)
    capture(packets[:40] + packets[60:], "radio.pcap")
    rows[40:60] = 0
    assert np.allclose(run_example("radio.pcap")["iq"], rows.ravel(), atol=1)


def test_the_spectrum_shows_a_tone(capture):
    packets, _ = tone(100, -120_000)
    path = capture(packets[:40] + packets[43:])
    example = ROOT / "examples/difi_spectrum.py"
    said = run(sys.executable, example, path, "spectrum.svg", "--bits", "16")
    assert said == "stream 0: strongest at -120.0 kHz\n"
    assert "1.000 MS/s: 97 packets, 3 lost" in Path("spectrum.svg").read_text()


def test_completions_and_man_pages():
    [example] = [one for one in examples("install.md", "sh") if "completions" in one]
    home = {"HOME": os.getcwd(), "PATH": f"{RAWLANE.parent}:{os.environ['PATH']}"}
    run("bash", "-e", "-c", example, env=home)
    complete = """
        source ~/.local/share/bash-completion/completions/rawlane
        COMP_WORDS=(rawlane recv --format v) COMP_CWORD=3
        _rawlane rawlane v --format && echo "${COMPREPLY[@]}"
    """
    assert sorted(run("bash", "-c", complete, env=home).split()) == ["vdif", "vita49", "vtp"]
    pages = Path(".local/share/man/man1")
    assert r"rawlane\-recv(1)" in (pages / "rawlane.1").read_text()
    assert (pages / "rawlane-recv.1").read_text() == run(RAWLANE, "man", "recv")
    assert r"\-\-idle\-timeout" in run(RAWLANE, "man", "recv")
    run(RAWLANE, "man", "nothing", status=2)
    for shell in "zsh", "fish", "elvish", "powershell":
        assert "idle-timeout" in run(RAWLANE, "completions", shell)
