"""A contender that stays for all rounds, and answers each line of input with a line of JSON."""

from __future__ import annotations

import functools
import json
import os
import shlex
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path

from . import tools
from .tools import Command

Answer = dict[str, float]


@functools.cache
def priority() -> list[str]:
    """Real time where that is allowed, so that other programs take no turns on the core."""
    real_time = ["chrt", "--fifo", "1"]
    trial = subprocess.run([*real_time, "true"], capture_output=True, check=False)
    return real_time if trial.returncode == 0 else []


def on_core(index: int) -> list[str]:
    """What to put before a command. Core -1 is the one that is measured."""
    return ["taskset", "--cpu-list", str(core(index)), *priority()]


def core(index: int) -> int:
    return sorted(os.sched_getaffinity(0))[index]


def ours(*arguments: object) -> Command:
    return [tools.program("rawlane-bench-host"), *map(str, arguments)]


@functools.cache
def compiled(name: str, *options: str) -> Path:
    return tools.compile_c(f"bench/host/{name}.c", *options)


def in_c(name: str, *arguments: object) -> Command:
    return [compiled(name), *map(str, arguments)]


def spead2(*arguments: object) -> Command:
    callbacks = compiled("spead2_callbacks", "-shared", "-fPIC")
    return [tools.spead2_python(), "bench/host/spead2_peer.py", callbacks, *map(str, arguments)]


class Worker(AbstractContextManager["Worker"]):
    """Its first answer says that it is ready. It ends when its input does."""

    def __init__(self, command: Command) -> None:
        self.name = shlex.join(map(str, command))
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=tools.ROOT, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.greeting = self.answer()

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def answer(self) -> Answer:
        line = self.output.readline()
        if not line:
            tools.fail(f"{self.name} failed with {self.process.wait()}")
        answer: Answer = json.loads(line)
        return answer

    def ask(self, request: object = "") -> Answer:
        print(request, file=self.input, flush=True)
        return self.answer()

    def finish(self) -> Answer:
        self.input.close()
        return self.answer()
