"""Records episodes played in order to keep their steps: by a policy, a rule or chance."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np

from wakeline.logs import Dataset
from wakeline.logs.episodes.transitions import Transitions
from wakeline.online.tasks.runner import EpisodeRunner, Moves
from wakeline.online.tasks.simulator import Runners, Simulator
from wakeline.online.tasks.task import Purpose
from wakeline_core.policy import Actor

FEWEST_PROBE_EPISODES = 4  # So that the scaling sees more than one start.


def recorded(
    simulator: Simulator,
    described: Dataset,
    player: Actor | str | None,
    purpose: Purpose,
    episodes: int,
    seed: int = 0,
    epsilon: float = 0.0,
) -> Runners:
    """A `player` that is text names a rule. With none, or with the chance `epsilon`, an action is random."""
    random, choices = np.random.default_rng(seed), described.choices

    def any_actions(count: int) -> np.ndarray:
        if choices is not None:
            return choices[random.integers(len(choices), size=count)]
        return random.uniform(described.action_min, described.action_max, (count, len(described.action_names)))

    def choose(runner: EpisodeRunner) -> np.ndarray:
        if not player:
            return any_actions(len(runner.states))
        if isinstance(player, str):
            assert choices is not None
            actions = choices[simulator.choices_for(runner.advice, random)]
        else:
            actions = player(runner.states).clip(described.action_min, described.action_max)
        if not epsilon:
            return actions
        return np.where(random.random((len(actions), 1)) < epsilon, any_actions(len(actions)), actions)

    return simulator.drive(choose, purpose, episodes, seed, True, player if isinstance(player, str) else None)


def joined(runners: Iterable[EpisodeRunner]) -> Moves:
    """Joins the moves lane by lane, with the lanes numbered on through the batches."""
    parts = [
        (moves := runner.trajectories())._replace(lane=moves.lane + runner.numbers.start * runner.agents)
        for runner in runners
    ]
    return Moves(*map(np.concatenate, zip(*parts, strict=True)))


def probed(described: Dataset, simulator: Simulator) -> Dataset:
    """Returns the dataset with a few episodes, to set the scaling. They are the same for every seed, so that trials
    share it.
    """
    task, runners = simulator.task.for_probing(), []
    with closing(
        recorded(replace(simulator, task=task), described, task.probe_rule, Purpose.PROBE, task.probe_steps)
    ) as played:
        for runner in played:
            runners.append(runner)
            if sum(g.steps.sum() for g in runners) >= task.probe_steps and runner.numbers.stop >= FEWEST_PROBE_EPISODES:
                break
    moves = joined(runners)
    episode = np.unique(moves.lane, return_inverse=True)[1]
    transitions = Transitions(
        state=moves.state.astype(float),
        action=moves.action,
        reward=moves.reward,
        next_state=moves.next_state.astype(float),
        terminal=moves.terminated,
        episode=episode,
        propensity=np.zeros(len(episode)),
    )
    return replace(
        described, transitions=transitions, returns=np.bincount(episode, moves.reward), steps=np.bincount(episode)
    )
