"""Running the programs of bench/mlx5 on the software NIC, stepped by hand."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import callgrind, tools

WARM_UP = 8_192
COUNTED = 16_384
TIMED = 524_288
ENVIRONMENT = ("RAWLANE_SIM_MANUAL=1", "MLX5_SINGLE_THREADED=1", "OPENBLAS_NUM_THREADS=1")


@dataclass(frozen=True)
class Job:
    """One run of a program, which both sends and receives."""

    program: str
    options: tuple[str, ...]
    # Options of `rawlane sim`.
    nic: tuple[str, ...]
    counted: int = COUNTED


@functools.cache
def command_of(program: str) -> tools.Command:
    """Builds a peer when it is first needed."""
    if program == "rawlane":
        return [tools.program("rawlane-bench-mlx5")]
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
    return [tools.spead2_python(), "bench/mlx5/spead2_chunks.py", far_end]


@dataclass(frozen=True)
class Simulator:
    # Nothing of this command is measured, so any build will do.
    rawlane: Path

    def run(self, job: Job, packets: int, wrapper: tools.Command = ()) -> dict[str, int]:
        sim: tools.Command = [self.rawlane, "sim", "--strict", *job.nic, "--", "env", *ENVIRONMENT]
        work = [*command_of(job.program), str(WARM_UP), str(packets), *job.options]
        report: dict[str, int] = json.loads(tools.output_of([*sim, *wrapper, *work]))
        if not report["verified"] == report["sent"] == WARM_UP + packets - report["dropped"]:
            tools.fail(f"{job} did not do the work: {report}")
        return report

    def nanoseconds(self, job: Job) -> dict[str, float]:
        """A packet, for each side."""
        report = self.run(job, TIMED)
        return {side: report[f"{side}_ns"] / TIMED for side in ("send", "receive")}

    def instructions(self, job: Job) -> dict[str, float]:
        """A packet, for each side that the job measures."""
        with tempfile.TemporaryDirectory() as folder:
            profile = Path(folder) / "profile"
            counts: Mapping[str, int]
            if job.program == "spead2":
                options = ["--instr-atstart=no", "--separate-threads=yes"]
                self.run(job, job.counted, callgrind.command(profile, *options))
                counts = {"receive": callgrind.other_threads(profile)}
            else:
                options = ["--collect-atstart=no", "--toggle-collect=*measured_*"]
                self.run(job, job.counted, callgrind.command(profile, *options))
                counts = callgrind.measured_calls(profile)
        if not counts or min(counts.values()) < job.counted:
            tools.fail(f"callgrind did not find the measured work of {job}")
        return {side: count / job.counted for side, count in counts.items()}

    def count_all(self, jobs: Iterable[Job]) -> dict[Job, dict[str, float]]:
        """Each job once, on all cores."""
        tools.install_packages("valgrind")
        distinct = list(dict.fromkeys(jobs))
        for job in distinct:
            command_of(job.program)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return dict(zip(distinct, pool.map(self.instructions, distinct), strict=True))
