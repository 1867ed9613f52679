"""Counting instructions."""

from __future__ import annotations

import re
from pathlib import Path

# valgrind shows every host with AVX2 as one model, so glibc picks one memcpy. It must not go over to
# `rep movsb` at a size of its choosing: each byte of that counts as an instruction.
LARGE = 1 << 30
FIXED_MEMCPY = "GLIBC_TUNABLES=" + ":".join(
    f"glibc.cpu.x86_{name}_threshold={LARGE}" for name in ("rep_movsb", "rep_stosb", "non_temporal")
)

TOTAL = re.compile(r"^totals: (\d+)", re.MULTILINE)


def command(profile: Path, *options: str) -> list[str]:
    plain = ["--dump-instr=yes", f"--callgrind-out-file={profile}"]
    return ["env", FIXED_MEMCPY, "valgrind", "--quiet", "--tool=callgrind", *plain, *options]


def total(profile: Path) -> int:
    return sum(map(int, TOTAL.findall(profile.read_text())))


def other_threads(profile: Path) -> int:
    """All that ran outside the main thread, from a run with `--separate-threads=yes`."""
    parts = sorted(profile.parent.glob(f"{profile.name}-*"))[1:]
    return sum(map(total, parts))
