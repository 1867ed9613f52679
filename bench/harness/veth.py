"""Two network namespaces with no way out, and virtual links between them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import tools
from .tools import Command
from .worker import Worker, core

FAR_ADDRESS = "02:00:00:00:00:02"
NOBODYS_ADDRESS = "02:00:00:00:00:03"


class Namespace:
    """It lasts as long as a process that waits for our end, so nothing is ever left behind."""

    def __init__(self, stack: ExitStack) -> None:
        holder = Worker(["unshare", "--net", "--mount", "sh", "-c", "echo {} && exec cat"])
        self.pid = stack.enter_context(holder).process.pid
        self.run("mount -t sysfs sysfs /sys")
        # So that nothing but the stream crosses a link.
        self.run("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6 || true")
        self.run("ip link set lo up")

    def enter(self, command: Command) -> Command:
        return [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--mount",
            f"--wdns={tools.ROOT}",
            *command,
        ]

    def run(self, *lines: str) -> str:
        return tools.output_of(self.enter(["sh", "-ec", "\n".join(lines)]))


@dataclass(frozen=True)
class Link:
    """Packets are cut up before it, as they would be for a wire. Both ends have its name."""

    name: str
    address: str
    near: Namespace
    far: Namespace

    def take_on_measured_core(self) -> int:
        """Gives the far end's softirq a thread with a clock of its own, and returns its id."""
        self.far.run(
            f"ethtool --features {self.name} gro on",
            f"echo 1 >/sys/class/net/{self.name}/threaded",
        )
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "comm").read_text().startswith(f"napi/{self.name}-"):
                    thread = int(entry.name)
                    os.sched_setaffinity(thread, {core(-1)})
                    os.setpriority(os.PRIO_PROCESS, thread, -15)
                    return thread
        tools.fail("the kernel group cannot see the kernel's threads; run it outside a container")

    def delivered(self) -> tuple[int, int]:
        """The packets and the bytes that have crossed."""
        counters = f"/sys/class/net/{self.name}/statistics"
        packets, octets = self.near.run(f"cat {counters}/tx_packets {counters}/tx_bytes").split()
        return int(packets), int(octets)


class Network:
    def __init__(self, stack: ExitStack) -> None:
        self.near, self.far, self.links = Namespace(stack), Namespace(stack), 0

    def link(self, mtu: int, is_heard: bool = True) -> Link:
        """The far end drops what is not heard, as it is for another Ethernet address."""
        self.links += 1
        name, subnet = f"b{self.near.pid}x{self.links}", f"10.77.{self.links}"
        options = f"mtu {mtu} numtxqueues 1 numrxqueues 1"
        neighbour = FAR_ADDRESS if is_heard else NOBODYS_ADDRESS
        self.near.run(
            f"ip link add {name} {options} type veth"
            f" peer name {name} netns {self.far.pid} address {FAR_ADDRESS} {options}",
            f"ip address add {subnet}.1/24 dev {name}",
            f"ip link set {name} up",
            f"ip neighbour add {subnet}.2 lladdr {neighbour} dev {name}",
            f"ethtool --features {name} tso off tx-udp-segmentation off",
        )
        self.far.run(f"ip address add {subnet}.2/24 dev {name}", f"ip link set {name} up")
        return Link(name, f"{subnet}.2", self.near, self.far)


@contextmanager
def network() -> Iterator[Network]:
    if os.geteuid() != 0 or core(0) == core(-1):
        tools.fail("the kernel and replay groups need root and two cores; name only the others")
    with ExitStack() as stack:
        yield Network(stack)
