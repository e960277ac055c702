"""A policy's returns in the verdict's model, and the one budget of doubts about its gain over the log or a rival."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from wakeline.judge.evidence import Evidence
from wakeline.plant.replay import Driver
from wakeline.plant.rollouts import Trace
from wakeline_core.result import Gain

# The members differ by the luck of the log alone. With fifteen, of which five have networks of their own, twice their
# deviation is a 90% interval.
SPREAD_FACTOR = 2.0
# For what all members get wrong alike, such as a valve's curve. The verdict benchmarks measure the cover it gives.
SHARED_ERROR_SHARE = 0.1


class Returns(NamedTuple):
    """In each independent part of the log."""

    by_member: np.ndarray  # [members, parts]
    in_rival: np.ndarray | None  # [parts], in the picking model
    at_risk: (
        np.ndarray
    )  # [parts]: what is lost if all that lies beyond the data is as bad as the log's worst, or earns nothing.


@dataclass(frozen=True)
class Assessment:
    returns: Returns
    outside_share: float  # Of the policy's steps: beyond the logged range, or after a state has left it.
    departs: np.ndarray  # For each action: shown the log, it would not have done as the controller did.
    trace: Trace
    rival_trace: Trace | None


def assess(evidence: Evidence, driver: Driver) -> Assessment:
    simulation, replay = evidence.simulation, evidence.simulation.replay
    trace = simulation.trace(driver)

    def by_part(steps: torch.Tensor) -> np.ndarray:
        return np.array([np.bincount(evidence.unit.ravel(), own.ravel()) for own in steps.numpy().swapaxes(0, 1)])

    distrust = torch.stack(
        [
            simulation.envelope.distrust(torch.cat(step, -1))
            for step in zip(trace.state, replay.scaled(trace.action), strict=True)
        ]
    )
    # A state that has passed the logged range may have tripped the plant, which would end the episode.
    outside = distrust[..., : replay.states].amax(-1).cummax(0).values.maximum(distrust[..., replay.states :].amax(-1))
    outside = outside.maximum(_never_chosen(evidence, trace.action)) * trace.running
    worst = float(np.quantile(evidence.excerpt.data.reward, 0.01))
    at_risk = by_part(outside * (trace.reward - min(worst, 0.0)).relu()).mean(0)
    rival = evidence.rival.trace(driver) if evidence.rival else None
    in_rival = rival and np.median(by_part(rival.reward * rival.running), axis=0)
    returns = Returns(by_part(trace.reward * trace.running), in_rival, at_risk)
    return Assessment(returns, float(outside.sum() / trace.running.sum()), _departs(evidence, driver), trace, rival)


def _never_chosen(evidence: Evidence, action: torch.Tensor) -> torch.Tensor:
    """1 where a discrete action has a value that the log does not hold."""
    log, unknown = evidence.excerpt, np.zeros(action.shape[:-1], bool)
    for column, values in log.dataset.action_values.items():
        for value in values:
            if not np.isclose(log.data.action[evidence.judged, column], value).any():
                unknown |= np.isclose(action[..., column].numpy(), value)
    return torch.from_numpy(unknown).float()


@torch.no_grad()
def _departs(evidence: Evidence, driver: Driver) -> np.ndarray:
    """Asked only where it matters: of actions whose effect the log does not show."""
    replay, scenarios, log = evidence.simulation.replay, evidence.simulation.scenarios, evidence.excerpt
    if evidence.identification.known.all():
        return np.zeros(log.data.action.shape[1], bool)
    memory, apart = replay.watch(driver, scenarios.watched, 1), []
    for rows, own in zip(scenarios.rows[:500], scenarios.own, strict=False):
        action, memory = replay.ask(driver, rows, memory)
        apart.append((action[0, 0] - replay.row(rows).action)[own > 0].abs())
    moves = np.abs(log.data.action - log.data.action[log.before] if log.follows.any() else log.data.action.std(axis=0))
    usual = np.atleast_2d(moves).mean(axis=0)
    return torch.cat(apart).mean(0).numpy() > 0.2 * usual + 1e-4 * (log.dataset.action_max - log.dataset.action_min)


def gain_over(evidence: Evidence, ours: Returns, theirs: Returns) -> tuple[Gain, dict[str, float]]:
    """Also gives the size of each doubt. They add as squares, each on the side where it lies."""
    weights, gains = evidence.sampling.weights, ours.by_member - theirs.by_member
    by_member = gains @ weights
    estimate = float(np.median(by_member))
    apart, log = by_member - estimate, evidence.excerpt
    # With a history, an episode's first rows are not replayed, and a start is where controllers differ most.
    unreplayed = log.dataset.history / log.steps_per_episode
    in_rival = 0.0 if ours.in_rival is None else (ours.in_rival - theirs.in_rival) @ weights - estimate
    doubts = {
        "sampling": [evidence.sampling.half_width(gains[np.abs(apart).argmin()])] * 2,
        "model_spread": [SPREAD_FACTOR * np.sqrt(2 * np.mean(side.clip(min=0) ** 2)) for side in (-apart, apart)],
        "models_disagree": [max(-in_rival, 0), max(in_rival, 0)],
        "shared_error": [(SHARED_ERROR_SHARE + 2 * unreplayed) * abs(estimate) + log.resolution] * 2,
        # A policy can only lose by what the log never showed, so leaving it is no excuse for a loss.
        "outside_the_data": [max(0, side.at_risk @ weights) for side in (ours, theirs)],
    }
    below, above = np.linalg.norm(list(doubts.values()), axis=0)
    gain = Gain(estimate=estimate, low=estimate - below, high=estimate + above)
    # The side that faces zero decides the verdict.
    return gain, {name: float(sides[estimate < 0]) for name, sides in doubts.items()}
