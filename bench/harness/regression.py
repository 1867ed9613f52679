"""Our instruction counts, against those that are committed."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import tools

RECORD = tools.ROOT / "bench/counts.json"
TOLERANCE = 0.05


def require_avx2() -> None:
    if platform.machine() != "x86_64" or "avx2" not in Path("/proc/cpuinfo").read_text().split():
        tools.fail("the committed counts are for x86-64 with AVX2; run this on such a host")


def rust_version() -> str:
    return tools.output_of([tools.ROOT / "scripts/cargo", "--version"]).split()[1]


def update(counts: Mapping[str, float]) -> None:
    rounded = {case: round(count, 1) for case, count in counts.items()}
    record = {"rust": rust_version(), "instructions a packet": rounded}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")


def faults(counts: Mapping[str, float], committed: Mapping[str, float]) -> Iterator[str]:
    for case in sorted(counts.keys() ^ committed.keys()):
        yield f"{case} is {'new' if case in counts else 'no longer measured'}"
    for case, count in counts.items():
        if count > committed.get(case, count) * (1 + TOLERANCE):
            yield f"{case} takes {count:.1f} instructions, up from {committed[case]}"


def check(counts: Mapping[str, float]) -> None:
    record = json.loads(RECORD.read_text())
    committed: dict[str, float] = record["instructions a packet"]
    print(f"{'instructions a packet':28} {'now':>7} {'committed':>9}")
    for case, count in counts.items():
        if case in committed:
            change = round(count, 1) / committed[case] - 1
            print(f"{case:28} {count:7.1f} {committed[case]:9.1f} {change:+6.1%}", flush=True)
    found = list(faults(counts, committed))
    if found and rust_version() != record["rust"]:
        found.append(f"the counts come from Rust {record['rust']}, and this is {rust_version()}")
    if found:
        tools.fail(
            "\n  ".join(
                ["the counts do not hold:", *found, "if that is meant, run bench/run --update"]
            )
        )
