"""Counting instructions."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

# valgrind shows every host with AVX2 as one model, so glibc picks one memcpy. It must not go over to
# `rep movsb` at a size of its choosing: each byte of that counts as an instruction.
LARGE = 1 << 30
FIXED_MEMCPY = "GLIBC_TUNABLES=" + ":".join(
    f"glibc.cpu.x86_{name}_threshold={LARGE}" for name in ("rep_movsb", "rep_stosb", "non_temporal")
)

MEASURED_CALL = re.compile(r"^cfn=.*measured_(send|receive)\S*\ncalls=.*\n\d+ (\d+)", re.MULTILINE)
TOTAL = re.compile(r"^totals: (\d+)", re.MULTILINE)


def command(profile: Path, *options: str) -> list[str]:
    plain = ["--compress-strings=no", "--compress-pos=no", f"--callgrind-out-file={profile}"]
    return ["env", FIXED_MEMCPY, "valgrind", "--quiet", "--tool=callgrind", *plain, *options]


def measured_calls(profile: Path) -> Counter[str]:
    """All that ran inside `measured_send` and `measured_receive`, as "send" and "receive"."""
    counts: Counter[str] = Counter()
    for side, count in MEASURED_CALL.findall(profile.read_text()):
        counts[side] += int(count)
    return counts


def other_threads(profile: Path) -> int:
    """All that ran outside the main thread, from a run with `--separate-threads=yes`."""
    parts = sorted(profile.parent.glob(f"{profile.name}-*"))[1:]
    return sum(int(total) for part in parts for total in TOTAL.findall(part.read_text()))
