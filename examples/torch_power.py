"""The mean power of a stream of 8-bit samples, on a GPU.

    python torch_power.py udp://239.1.2.3:5000 [--pinned]

It takes what `rawlane send FILE udp://239.1.2.3:5000 --payload-len 8192` sends, until that ends.
The card writes straight into the GPU, or with --pinned into host memory, which needs no ConnectX.
"""

import sys

import cuda_dmabuf
import rawlane
import torch  # type: ignore[import-not-found]

SIZE = 128 << 20

# With the stream's events, a block is used again only after the kernels and copies that read it.
record_event = torch.cuda.current_stream().record_event
energy = torch.zeros((), dtype=torch.float64, device="cuda")
if "--pinned" in sys.argv:
    ring = torch.empty(SIZE, dtype=torch.uint8, pin_memory=True)
    memory = rawlane.Memory(ring, record_event=record_event)
else:
    ring = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    descriptor, offset = cuda_dmabuf.export(ring.data_ptr(), SIZE)
    memory = rawlane.Memory(ring, dmabuf=descriptor, offset=offset, record_event=record_event)

with rawlane.Receiver(
    sys.argv[1], header_len=8, seq="0:u64be", payload_len=8192, idle_timeout="1s", memory=memory
) as receiver:
    for block in receiver:
        payloads = torch.from_dlpack(block).to("cuda", non_blocking=True)
        samples = payloads.view(torch.int8)  # slot x sample; lost ones are 0
        energy += samples.float().square().sum(dtype=torch.float64)
report = receiver.report()
power = float(energy) / max(report["payload_bytes"], 1)
print(f"mean power {power:.1f}, {report['lost']} packets lost")
