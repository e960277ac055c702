"""Verdicts beside the truth, counted. Everything is in points of score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from wakeline_core.result import Judgement

CLEAR = 30


@dataclass(frozen=True)
class Pair:
    labels: set[str]
    true: float
    verdict: str
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, labels: set[str], true: float, judgement: Judgement, point: float) -> Self:
        gain = judgement.gain
        return cls(labels, true, judgement.verdict, gain and (gain.low / point, gain.high / point))


def _share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.0%})" if flags else "none"


def table(pairs: Sequence[Pair], groups: Mapping[str, set[str]]) -> str:
    """A group is the pairs that have all its labels."""
    lines = [
        "| Logs | Pairs | Falsely better | Falsely worse | Clear gains found | Clear losses found | Truth within |",
        "|---" * 7 + "|",
    ]
    for name, labels in groups.items():
        if own := [pair for pair in pairs if labels <= pair.labels]:
            cells = [
                sum(pair.verdict == "better" and pair.true <= 0 for pair in own),
                sum(pair.verdict == "worse" and pair.true >= 0 for pair in own),
                _share([pair.verdict == "better" for pair in own if pair.true > CLEAR]),
                _share([pair.verdict == "worse" for pair in own if pair.true < -CLEAR]),
                _share([pair.interval[0] <= pair.true <= pair.interval[1] for pair in own if pair.interval]),
            ]
            lines.append(f"| {name} | {len(own)} | " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines)
