"""Running commands, building our programs and installing the peers."""

from __future__ import annotations

import functools
import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
SPEAD2_VERSION = "4.5.1"
# With the verbs headers, so that it gets its verbs readers.
SPEAD2_NEEDS = (
    "g++ pkg-config python3-dev python3-venv libboost-dev libdivide-dev"
    " libibverbs-dev librdmacm-dev"
)

Command = Sequence[str | Path]


def fail(message: str) -> NoReturn:
    sys.exit(f"bench/run: {message}")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def output_of(command: Command) -> str:
    """Runs a command that must succeed, in the project's root."""
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        fail(f"{shlex.join(map(str, command))} failed with {done.returncode}")
    return done.stdout


def install_packages(*names: str) -> None:
    output_of([ROOT / "scripts/packages", *names])


@functools.cache
def target_directory() -> Path:
    metadata = output_of([ROOT / "scripts/cargo", "metadata", "--no-deps", "--format-version=1"])
    return Path(json.loads(metadata)["target_directory"])


def build_release(packages: Sequence[str]) -> None:
    """In one call, so that cargo keeps every core busy and builds the library once."""
    choices = [f"--package={package}" for package in packages]
    output_of([ROOT / "scripts/cargo", "build", "--release", "--locked", *choices])


def program(name: str) -> Path:
    """A program of one of the group's `PACKAGES`, which bench/run has built."""
    return target_directory() / "release" / name


def compile_c(source: str, *options: str) -> Path:
    """Builds a program, or with `-shared` a library, from a path below the project's root."""
    built = target_directory() / "bench" / Path(source).stem
    built.parent.mkdir(parents=True, exist_ok=True)
    output_of(["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", built, source, *options])
    return built


@functools.cache
def spead2_python() -> Path:
    """A Python with spead2 built from source: the wheel uses neither GRO nor GSO."""
    home = target_directory() / "spead2"
    python, installed = home / "bin/python", home / f"has-spead2-{SPEAD2_VERSION}"
    if not installed.exists():
        say("Building spead2 from source, which takes some minutes")
        install_packages(*SPEAD2_NEEDS.split())
        # The system's Python, whose headers were just installed.
        output_of(["/usr/bin/python3", "-m", "venv", home])
        install = ["install", "--quiet", "--no-binary=spead2", f"spead2=={SPEAD2_VERSION}"]
        output_of([python, "-m", "pip", *install])
        installed.touch()
    return python
