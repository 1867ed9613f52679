"""Plots the spectrum of each stream id in a DIFI stream, live or from a capture.

python difi_spectrum.py udp://239.1.2.3:4991 spectrum.png --bits 16 --duration 2s
"""

import argparse

import numpy as np
import rawlane
from matplotlib.figure import Figure
from numpy.typing import NDArray

# The time of a packet's first sample, in its 28-byte header.
HEADER = np.dtype([("ids", "V16"), ("seconds", ">u4"), ("picoseconds", ">u8")])


def samples(block: rawlane.Block, bits: int) -> NDArray[np.complex64]:
    """Time x stream x sample, where full scale is 1."""
    pairs = block.frames.view(f">i{bits // 8}").astype(np.float32) / np.float32(2 ** (bits - 1))
    return pairs.view(np.complex64)


def packet_intervals(block: rawlane.Block) -> NDArray[np.float64]:
    """The seconds between packets that follow each other in one stream."""
    headers = block.grid(block.headers.view(HEADER))[:, :, 0, 0]
    seconds = np.diff(headers["seconds"].astype(np.int64), axis=0)
    picoseconds = np.diff(headers["picoseconds"].astype(np.int64), axis=0)
    intervals = np.asarray(seconds + picoseconds * 1e-12, np.float64)
    return intervals[block.complete[1:] & block.complete[:-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description="Plots the spectrum of a DIFI stream.")
    parser.add_argument("source", help="udp://ADDR:PORT, or a capture")
    parser.add_argument("picture", help="a .png, .svg or .pdf to write")
    parser.add_argument("--bits", type=int, choices=[8, 16], default=8, help="of I, and of Q")
    parser.add_argument("--duration", help="how long to listen [default: until Ctrl-C]")
    args = parser.parse_args()

    powers, counts, intervals = [], [], [np.empty(0)]
    with rawlane.Receiver(args.source, format="difi", duration=args.duration) as receiver:
        try:
            for block in receiver:
                # One transform for each packet. A lost one is zeros, and so adds nothing.
                signal = samples(block, args.bits)
                window = np.hanning(signal.shape[-1])
                spectra = np.fft.fftshift(np.fft.fft(signal * window / window.sum()), axes=-1)
                powers.append((np.abs(spectra) ** 2).sum(axis=0))
                counts.append(block.complete.sum(axis=0))
                intervals.append(packet_intervals(block)[:100])
        except KeyboardInterrupt:
            pass
    if np.concatenate(intervals).size == 0:
        raise SystemExit(f"no two DIFI data packets in a row came from {args.source}")

    power = np.sum(powers, axis=0) / np.sum(counts, axis=0)[:, None]
    bins = power.shape[1]
    sample_rate = bins / np.concatenate(intervals).mean()
    kilohertz = np.fft.fftshift(np.fft.fftfreq(bins, 1e3 / sample_rate))
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for stream, own in zip(receiver.sources, power, strict=True):
        axes.plot(kilohertz, 10 * np.log10(own + 1e-20), linewidth=1, label=f"stream {stream}")
        print(f"stream {stream}: strongest at {kilohertz[own.argmax()]:.1f} kHz")
    report = receiver.report()
    placed, lost = report["outcomes"]["placed"], report["lost"]
    axes.set_title(f"{sample_rate / 1e6:.3f} MS/s: {placed} packets, {lost} lost")
    axes.set(xlabel="offset from the centre frequency (kHz)", ylabel="power in a bin (dBFS)")
    axes.margins(x=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.picture)


if __name__ == "__main__":
    main()
