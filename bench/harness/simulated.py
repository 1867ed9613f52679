"""Running the programs of bench/mlx5 on the software NIC, stepped by hand."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import callgrind, tools

# Several turns of the peers' rings, and of ours for frames, datagrams and sending.
WARM_UP = 8_192
COUNTED = 16_384
TIMED = 524_288
ENVIRONMENT = ("RAWLANE_SIM_MANUAL=1", "MLX5_SINGLE_THREADED=1", "OPENBLAS_NUM_THREADS=1")


@dataclass(frozen=True)
class Job:
    """One run of a program, which both sends and receives."""

    program: str
    # The one that is measured: "send" or "receive".
    side: str
    options: tuple[str, ...]
    # Options of `rawlane sim`.
    nic: tuple[str, ...]
    warm_up: int = WARM_UP
    counted: int = COUNTED
    # Functions of other threads.
    also_counted: tuple[str, ...] = ()
    # The software NIC refuses the queues past its 255, which `--strict` takes for a mistake.
    exceeds_queues: bool = False


@dataclass(frozen=True)
class Count:
    """What a packet of the counted stretch took."""

    instructions: float
    percent_copied: float


@functools.cache
def command_of(program: str) -> tools.Command:
    """Builds a peer when it is first needed."""
    tools.install_packages("valgrind")
    if program == "rawlane":
        counting = tools.compile_c("bench/mlx5/counting.c", "-shared", "-fPIC")
        return [tools.program("rawlane-bench-mlx5"), counting]
    tools.install_packages("libibverbs-dev")
    verbs = ["-O3", "-libverbs", "-ldl"]
    if program == "libmlx5":
        return [tools.compile_c("bench/mlx5/libmlx5.c", *verbs)]
    if program == "dpdk":
        tools.install_packages("libdpdk-dev", "pkg-config")
        dpdk = tools.output_of(["pkg-config", "--cflags", "--libs", "libdpdk"]).split()
        dpdk += ["-DALLOW_EXPERIMENTAL_API", "-D_GNU_SOURCE="]
        return [tools.compile_c("bench/mlx5/dpdk.c", *verbs, *dpdk)]
    far_end = tools.compile_c("bench/mlx5/spead2_far_end.c", "-shared", "-fPIC", *verbs)
    if program == "spead2-sender":
        return [tools.spead2_python(), "bench/mlx5/spead2_sender.py", far_end]
    encoder = tools.program("rawlane-bench-mlx5")
    return [tools.spead2_python(), "bench/mlx5/spead2_chunks.py", far_end, encoder]


@dataclass(frozen=True)
class Simulator:
    # Nothing of this command is measured, so any build will do.
    rawlane: Path

    def run(self, job: Job, packets: int, wrapper: tools.Command = ()) -> dict[str, int]:
        strict = () if job.exceeds_queues else ("--strict",)
        sim: tools.Command = [self.rawlane, "sim", *strict, *job.nic, "--", "env", *ENVIRONMENT]
        work = [*command_of(job.program), str(job.warm_up), str(packets), *job.options]
        report: dict[str, int] = json.loads(tools.output_of([*sim, *wrapper, *work]))
        if not report["verified"] == report["sent"] == job.warm_up + packets - report["dropped"]:
            tools.fail(f"{job} did not do the work: {report}")
        return report

    def nanoseconds(self, job: Job) -> float:
        return self.run(job, TIMED)[f"{job.side}_ns"] / TIMED

    def percentile(self, job: Job, name: str) -> float:
        """Of the nanoseconds that single packets took."""
        return self.run(job, TIMED // 8)[f"{name}_ns"]

    def count(self, job: Job, kept_profile: Path | None = None) -> Count:
        with tempfile.TemporaryDirectory() as folder:
            profile = kept_profile or Path(folder) / "profile"
            if job.program.startswith("spead2"):
                options, total = ["--separate-threads=yes"], callgrind.other_threads
            else:
                options = ["--collect-atstart=no", f"--toggle-collect=*measured_{job.side}*"]
                options += [f"--toggle-collect=*{name}*" for name in job.also_counted]
                total = callgrind.total
            if job.program.startswith(("rawlane", "spead2")):
                # They turn it on after the warm-up.
                options.append("--instr-atstart=no")
            report = self.run(job, job.counted, callgrind.command(profile, *options))
            instructions = total(profile)
        if instructions < job.counted:
            tools.fail(f"callgrind did not find the measured work of {job}")
        return Count(instructions / job.counted, 100 * report.get("copied", 0) / job.counted)

    def count_all(self, jobs: Iterable[Job]) -> dict[Job, Count]:
        """Each job once, on all cores."""
        distinct = list(dict.fromkeys(jobs))
        for job in distinct:
            command_of(job.program)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return dict(zip(distinct, pool.map(self.count, distinct), strict=True))
