"""Our instruction counts, against those that are committed."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import tools
from .results import Result

RECORD = tools.ROOT / "bench/counts.json"
FIGURES = "instructions a packet, or per cent copied"
TOLERANCE = 0.05
# So that a share of nearly nothing may move a little.
LEAST_CHANGE = 0.5


def require_avx2() -> None:
    if platform.machine() != "x86_64" or "avx2" not in Path("/proc/cpuinfo").read_text().split():
        tools.fail("the committed counts are for x86-64 with AVX2; run this on such a host")


def rust_version() -> str:
    return tools.output_of([tools.ROOT / "scripts/cargo", "--version"]).split()[1]


def rounded(results: Sequence[Result]) -> dict[str, float]:
    return {result.case: round(result.ours, 1) for result in results}


def update(results: Sequence[Result]) -> None:
    record = {"rust": rust_version(), FIGURES: rounded(results)}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")


def faults(counts: Mapping[str, float], committed: Mapping[str, float]) -> Iterator[str]:
    for case in sorted(counts.keys() ^ committed.keys()):
        yield f"{case} is {'new' if case in counts else 'no longer measured'}"
    for case, count in counts.items():
        before = committed.get(case, count)
        if count > before + max(before * TOLERANCE, LEAST_CHANGE):
            yield f"{case} is {count}, up from {before}"


def check(results: Sequence[Result]) -> None:
    counts, record = rounded(results), json.loads(RECORD.read_text())
    committed: dict[str, float] = record[FIGURES]
    print(f"{FIGURES:42} {'now':>7} {'committed':>9}")
    for case, count in counts.items():
        if case in committed:
            change = count - committed[case]
            print(f"{case:42} {count:7.1f} {committed[case]:9.1f} {change:+7.1f}", flush=True)
    found = list(faults(counts, committed))
    if found and rust_version() != record["rust"]:
        found.append(f"the counts come from Rust {record['rust']}, and this is {rust_version()}")
    if found:
        tools.fail(
            "\n  ".join(
                ["the counts do not hold:", *found, "if that is meant, run bench/run --update"]
            )
        )
