"""What a case yields, and how timed cases get theirs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

ROUNDS = 5

Name = TypeVar("Name")
Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Figure:
    """The median of some rounds, and their range as a share of it."""

    median: float
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Figure:
        median = statistics.median(samples)
        return cls(median, (max(samples) - min(samples)) / median if median else 0)


@dataclass(frozen=True)
class Result:
    """Lower is better. Only timed cases have spreads."""

    case: str
    unit: str
    ours: float
    peer: float | None = None
    peer_name: str | None = None
    ours_spread: float | None = None
    peer_spread: float | None = None

    @classmethod
    def timed(
        cls,
        case: str,
        unit: str,
        ours: Figure,
        peer: Figure | None = None,
        peer_name: str | None = None,
    ) -> Result:
        if peer is None:
            return cls(case, unit, ours.median, ours_spread=ours.spread)
        return cls(case, unit, ours.median, peer.median, peer_name, ours.spread, peer.spread)

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

    def to_json(self) -> dict[str, object]:
        return {
            name: float(f"{value:.4g}") if isinstance(value, float) else value
            for name, value in asdict(self).items()
            if value is not None or not name.endswith("_spread")
        }


def take_turns(
    contenders: Mapping[Name, Callable[[], Sample]], rounds: int = ROUNDS
) -> dict[Name, list[Sample]]:
    """Runs each once a round, so that a noisy moment hits all. The order reverses each round."""
    samples: dict[Name, list[Sample]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for name in order:
            samples[name].append(contenders[name]())
        order.reverse()
    return samples


def interleaved(
    contenders: Mapping[Name, Callable[[], float]], rounds: int = ROUNDS
) -> dict[Name, Figure]:
    """Each contender's median and spread, from taking turns."""
    return {name: Figure.of(samples) for name, samples in take_turns(contenders, rounds).items()}
