"""The mlx5 back end on the software NIC, beside libmlx5."""

from __future__ import annotations

import json
import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .results import Result
from .tools import compile_c, install_packages, output_of, program

PACKAGES = ("rawlane-bench-mlx5", "rawlane-cli")
NEEDS_SPEAD2 = False

WARM_UP = 16_384
COUNTED = 32_768
TIMED = 262_144
ROUNDS = 5
PEER_CALLS = {
    ("receive", "classic"): "ibv_poll_cq, ibv_post_recv",
    ("receive", "extended"): "ibv_start_poll, ibv_post_recv",
    ("send", "classic"): "ibv_post_send",
    ("send", "extended"): "ibv_wr_send",
}
QUEUES = ("plain", "interleaved", "striding", "verbs")
# Ours alone: the level, the side, the queue, and the percentage of packets lost.
VARIANTS: list[tuple[str, str, str, float]] = [
    *[("blocks", "receive", queue, 0) for queue in ("interleaved", "striding", "verbs")],
    *[("blocks", "receive", "plain", percent) for percent in (0.01, 0.1, 1)],
    *[("frames", "receive", queue, 0) for queue in QUEUES],
    *[("datagrams", "receive", queue, 0) for queue in QUEUES],
    *[(level, "send", "plain", 0) for level in ("frames", "datagrams")],
]


@dataclass
class Contender:
    """A program that sends packets and receives them again under the software NIC."""

    rawlane: Path
    program: Path
    options: Sequence[str]
    nic: str = "cx5"

    def run(self, packets: int, wrapper: Sequence[str] = ()) -> dict[str, int]:
        environment = ["env", "RAWLANE_SIM_MANUAL=1", "MLX5_SINGLE_THREADED=1"]
        sim = [str(self.rawlane), "sim", "--nic", self.nic, "--", *environment, *wrapper]
        work = [str(self.program), str(WARM_UP), str(packets), *self.options]
        report: dict[str, int] = json.loads(output_of(sim + work))
        if not report["verified"] == report["sent"] == WARM_UP + packets - report["dropped"]:
            sys.exit(f"bench/run: {self.program.name} did not do the work: {report}")
        return report

    def instructions(self, side: str) -> float:
        with tempfile.NamedTemporaryFile("r") as profile:
            callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--collect-atstart=no"]
            callgrind += [f"--toggle-collect=*measured_{side}"]
            self.run(COUNTED, [*callgrind, f"--callgrind-out-file={profile.name}"])
            total = re.search(r"^totals: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
        if total is None or int(total[1]) < COUNTED:
            sys.exit(f"bench/run: callgrind did not find measured_{side} in {self.program.name}")
        return int(total[1]) / COUNTED


def beside_fastest(case: str, unit: str, side: str, figures: dict[str, float]) -> Result:
    """Ours, and the better of libmlx5's two sets of calls."""
    calls = min(("classic", "extended"), key=figures.__getitem__)
    name = f"libmlx5 ({PEER_CALLS[side, calls]})"
    return Result(case, unit, round(figures["ours"], 1), round(figures[calls], 1), name)


def run(built_rawlane: Path | None = None, only_targets: bool = False) -> list[Result]:
    install_packages("valgrind", "libibverbs-dev")
    rawlane, ours = built_rawlane or program("rawlane"), program("rawlane-bench-mlx5")
    peer = compile_c("bench/mlx5/libmlx5.c", "-libverbs", "-ldl")

    def contenders(nic: str) -> dict[str, Contender]:
        peers = {calls: Contender(rawlane, peer, [calls], nic) for calls in ("classic", "extended")}
        return {"ours": Contender(rawlane, ours, ["blocks", "plain", "0"], nic), **peers}

    results = []
    for way, side, nic in [
        ("rx", "receive", "cx5"),
        ("tx", "send", "cx5"),
        ("tx-cx4", "send", "cx4"),
    ]:
        counts = {name: one.instructions(side) for name, one in contenders(nic).items()}
        results.append(beside_fastest(f"blocks-{way}-libmlx5", "instructions", side, counts))
    if only_targets:
        return results
    for level, side, queue, percent in VARIANTS:
        count = Contender(rawlane, ours, [level, queue, str(percent / 100)]).instructions(side)
        case = f"{level}-tx" if side == "send" else f"{level}-rx-{queue}"
        case += f"-loss-{percent}%" if percent else ""
        results.append(Result(case, "instructions", round(count, 1)))

    # Interleaved, so that a noisy moment hits everyone.
    timed = contenders("cx5")
    rounds = [{name: one.run(TIMED) for name, one in timed.items()} for _ in range(ROUNDS)]
    for case, side in [("rx", "receive"), ("tx", "send")]:
        medians = {
            name: statistics.median(each[name][f"{side}_ns"] for each in rounds) / TIMED
            for name in timed
        }
        results.append(beside_fastest(f"blocks-{case}-time-libmlx5", "ns", side, medians))
    return results
