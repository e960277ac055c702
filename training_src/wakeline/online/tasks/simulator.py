"""The job's simulator in the log's units, and whole episodes in it."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wakeline.online.tasks.playing import Playing
from wakeline.online.tasks.world import Purpose, World
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.policy import Actor

Games = Generator[Playing, None, None]


class Scores(NamedTuple):
    """Of each episode."""

    returns: np.ndarray
    figures: dict[str, np.ndarray]

    @property
    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.figures.items()}


def scores_of(games: Iterable[Playing]) -> Scores:
    returns, figures = zip(*((playing.returns, playing.game.figures()) for playing in games), strict=True)
    return Scores(np.concatenate(returns), {name: np.concatenate([f[name] for f in figures]) for name in figures[0]})


@dataclass(frozen=True)
class Simulator:
    world: World
    # From the job's actions to the world's: `gain * action + shift`, or for discrete ones, value to value.
    gain: np.ndarray
    shift: np.ndarray
    values: np.ndarray | None = None  # [2, choices]: the job's and the world's, both rising.

    @property
    def spec(self) -> SimulatorSpec:
        return self.world.spec

    def for_the_world(self, actions: np.ndarray) -> np.ndarray:
        if self.values is None:
            return self.gain * actions + self.shift
        return self.values[1, np.abs(actions - self.values[0]).argmin(axis=1), None]

    def choices_for(self, advice: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """The place of the nearest choice. With `random`, of one on either side, so that the mean is the advice."""
        assert self.values is not None
        place = np.interp(advice[:, 0], self.values[1], np.arange(self.values.shape[1]))
        return (place + (random.random(len(place)) if random else 0.5)).astype(int)

    def play(self, actor: Actor, purpose: Purpose, count: int, seed: int = 0, record: bool = False) -> Games:
        """Each game as it ends. The episodes are the same for every actor."""
        return self.drive(lambda playing: actor(playing.states), purpose, count, seed, record)

    def follow(self, rule: str, purpose: Purpose, count: int, record: bool = False) -> Games:
        """The rule itself, whose actions may lie between the job's choices."""
        return self._games(lambda playing: (playing.advice, playing.advice), purpose, count, 0, record, rule, record)

    def drive(
        self,
        choose: Callable[[Playing], np.ndarray],
        purpose: Purpose,
        count: int,
        seed: int = 0,
        record: bool = False,
        rule: str | None = None,
    ) -> Games:
        """`choose` gives the job's actions, and may go by the `rule`'s advice."""

        def both(playing: Playing) -> tuple[np.ndarray, np.ndarray]:
            return self.for_the_world(actions := choose(playing)), actions

        return self._games(both, purpose, count, seed, record, rule, observe=True)

    def _games(
        self,
        choose: Callable[[Playing], tuple[np.ndarray, np.ndarray]],
        purpose: Purpose,
        count: int,
        seed: int,
        record: bool,
        rule: str | None,
        observe: bool,
    ) -> Games:
        count = self.world.episodes(purpose, count)
        seed += self.spec.test_seed * (purpose in (Purpose.TEST, Purpose.COMPARISON))
        with closing(self.world.open(rule, observe)) as game:
            for first in range(0, count, self.spec.copies):
                playing = Playing(self.world, game, purpose, seed, range(first, min(count, first + self.spec.copies)))
                while not playing.over:
                    moves = playing.step(*choose(playing))
                    if record:
                        playing.record.append(moves)
                yield playing
