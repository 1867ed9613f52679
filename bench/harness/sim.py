"""What the software NIC itself costs, for planning tests."""

from __future__ import annotations

from . import tools
from .results import Result

PACKAGES = ("rawlane-cli",)
NEEDS_SPEAD2 = False

# The figures that each case of sim_speed.c prints.
CASES = {"frames": ["sim-frame"], "regions": ["sim-register", "sim-frame-4000-regions"]}


def run() -> list[Result]:
    tools.install_packages("libibverbs-dev")
    # It borrows the tests' header, which is not written for these warnings.
    program = tools.compile_c("bench/mlx5/sim_speed.c", "-Wno-extra", "-libverbs", "-lmlx5", "-ldl")
    sim: tools.Command = [tools.program("rawlane"), "sim", "--strict", "--"]
    results = []
    for case, names in CASES.items():
        figures = tools.output_of([*sim, "env", "RAWLANE_SIM_MANUAL=1", program, case]).split()
        results += [Result(name, "ns", float(ns)) for name, ns in zip(names, figures, strict=True)]
    return results
