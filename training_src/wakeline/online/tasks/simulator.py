"""Holds the job's simulator in the log's units, and whole episodes in it."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wakeline.online.tasks.runner import EpisodeRunner
from wakeline.online.tasks.task import Purpose, Task
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.policy import Actor

Runners = Generator[EpisodeRunner, None, None]


class Scores(NamedTuple):
    """Holds the scores of each episode."""

    returns: np.ndarray
    figures: dict[str, np.ndarray]

    @property
    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.figures.items()}


def scores_of(runners: Iterable[EpisodeRunner]) -> Scores:
    returns, figures = zip(*((runner.returns, runner.env.figures()) for runner in runners), strict=True)
    return Scores(np.concatenate(returns), {name: np.concatenate([f[name] for f in figures]) for name in figures[0]})


@dataclass(frozen=True)
class Simulator:
    task: Task
    # From the job's actions to the task's: `gain * action + shift`, or for discrete ones, value to value.
    gain: np.ndarray
    shift: np.ndarray
    values: np.ndarray | None = None  # [2, choices]: the job's and the task's, both rising.

    @property
    def spec(self) -> SimulatorSpec:
        return self.task.spec

    def for_the_task(self, actions: np.ndarray) -> np.ndarray:
        if self.values is None:
            return self.gain * actions + self.shift
        return self.values[1, np.abs(actions - self.values[0]).argmin(axis=1), None]

    def choices_for(self, advice: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """Returns the place of the nearest choice. With `random`, of one on either side, so that the mean is the
        advice.
        """
        assert self.values is not None
        place = np.interp(advice[:, 0], self.values[1], np.arange(self.values.shape[1]))
        return (place + (random.random(len(place)) if random else 0.5)).astype(int)

    def play(self, actor: Actor, purpose: Purpose, count: int, seed: int = 0, record: bool = False) -> Runners:
        """Yields each batch of episodes as it ends. The episodes are the same for every actor."""
        return self.drive(lambda runner: actor(runner.states), purpose, count, seed, record)

    def follow(self, rule: str, purpose: Purpose, count: int, record: bool = False) -> Runners:
        """Follows the rule itself, whose actions may lie between the job's choices."""
        return self._envs(lambda runner: (runner.advice, runner.advice), purpose, count, 0, record, rule, record)

    def drive(
        self,
        choose: Callable[[EpisodeRunner], np.ndarray],
        purpose: Purpose,
        count: int,
        seed: int = 0,
        record: bool = False,
        rule: str | None = None,
    ) -> Runners:
        """`choose` gives the job's actions, and may go by the `rule`'s advice."""

        def both(runner: EpisodeRunner) -> tuple[np.ndarray, np.ndarray]:
            return self.for_the_task(actions := choose(runner)), actions

        return self._envs(both, purpose, count, seed, record, rule, observe=True)

    def _envs(
        self,
        choose: Callable[[EpisodeRunner], tuple[np.ndarray, np.ndarray]],
        purpose: Purpose,
        count: int,
        seed: int,
        record: bool,
        rule: str | None,
        observe: bool,
    ) -> Runners:
        count = self.task.episodes(purpose, count)
        seed += self.spec.test_seed * (purpose in (Purpose.TEST, Purpose.COMPARISON))
        with closing(self.task.open(rule, observe)) as env:
            for first in range(0, count, self.spec.copies):
                runner = EpisodeRunner(
                    self.task, env, purpose, seed, range(first, min(count, first + self.spec.copies))
                )
                while not runner.over:
                    moves = runner.step(*choose(runner))
                    if record:
                        runner.record.append(moves)
                yield runner
