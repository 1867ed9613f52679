"""The mean power of a stream of 8-bit samples, which the card writes straight into a GPU.

    python cupy_power.py udp://239.1.2.3:5000

It takes what `rawlane send FILE udp://239.1.2.3:5000 --payload-len 8192` sends, until that ends.
"""

import os
import sys

import cuda_dmabuf
import cupy  # type: ignore[import-not-found]
import rawlane

stream = cupy.cuda.Stream()
with stream:
    ring = cupy.empty(128 << 20, cupy.uint8)
    energy = cupy.zeros((), cupy.float64)
    descriptor, offset = cuda_dmabuf.export(ring.data.ptr, ring.nbytes)
    # With the stream's events, a block is used again only after the kernels that read it.
    memory = rawlane.Memory(ring, dmabuf=descriptor, offset=offset, record_event=stream.record)
    with rawlane.Receiver(
        sys.argv[1], header_len=8, seq="0:u64be", payload_len=8192, idle_timeout="1s", memory=memory
    ) as receiver:
        os.close(descriptor)
        for block in receiver:
            samples = cupy.from_dlpack(block).view(cupy.int8)  # slot x sample; lost ones are 0
            energy += cupy.square(samples.astype(cupy.float32)).sum(dtype=cupy.float64)
    report = receiver.report()
    power = float(energy) / max(report["payload_bytes"], 1)
print(f"mean power {power:.1f}, {report['lost']} packets lost")
