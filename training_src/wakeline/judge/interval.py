"""Holds a policy's returns in the verdict's model, and the one budget of doubts about its gain over the log
or a rival.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri

from wakeline.judge.evidence import Evidence
from wakeline.judge.propensities import doubly_robust, step_ratios
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.replay import Driver
from wakeline.plant.rollouts import Trace
from wakeline_core.result import Interval

SPREAD_FACTOR = 2.0  # Times the members' deviation. That is a 90% interval if five of them differ by luck alone.
SHARED_ERROR_SHARE = 0.1  # Of the gain, for what all members get wrong alike, such as a valve's curve.
USUAL_LEVEL = 0.9  # Two-sided, so a false `better` has a chance of 5%.


class Returns(NamedTuple):
    """Holds a policy's returns in each independent part of the log."""

    by_member: np.ndarray  # [members, parts]
    in_rival: np.ndarray | None  # [parts], in the picking model
    at_risk: np.ndarray  # [parts]: what is lost if all beyond the data is as bad as the log's worst, or earns nothing.
    unseen: np.ndarray  # [parts]: what is gained if a rollout that is lost to the model is as good as the log's best.


@dataclass(frozen=True)
class Assessment:
    returns: Returns
    outside_share: float  # Of the policy's steps: beyond the logged range or pairs, or after it has left them.
    lost_share: float  # The same, but only where it is so far from the logged pairs that the model knows nothing.
    departs: np.ndarray  # For each action: shown the log, it would not have done as the controller did.
    trace: Trace
    rival_trace: Trace | None


def assess(evidence: Evidence, driver: Driver) -> Assessment:
    simulation, replay, ratio = evidence.simulation, evidence.simulation.replay, step_ratios(evidence, driver)
    trace = doubly_robust(simulation, simulation.trace(driver), ratio)

    def by_part(steps: torch.Tensor) -> np.ndarray:
        return np.array([np.bincount(evidence.unit.ravel(), own.ravel()) for own in steps.numpy().swapaxes(0, 1)])

    action = replay.scaled(trace.action)
    distrust = torch.cat([simulation.envelope.distrust(own) for own in torch.cat([trace.state, action], -1).split(64)])
    # A state that has passed the logged range may have tripped the plant, which would end the episode.
    outside = distrust[..., : replay.states].amax(-1).cummax(0).values.maximum(distrust[..., replay.states :].amax(-1))
    lost, counts, earned = (
        _lost(evidence, trace, action),
        simulation.scenarios.counts[:, None],
        trace.reward * trace.running,
    )
    outside = (
        torch.stack([outside, _never_chosen(evidence, trace.action), trace.distrust, lost]).amax(0) * trace.running
    )
    worst, best = np.quantile(evidence.log_sample.data.reward, [0.01, 0.99]).tolist()
    at_risk = by_part(outside * (trace.reward - min(worst, 0.0)).relu()).mean(0)
    # A gait that the model has never seen falls there, however well it would run. So that fall proves no loss.
    unknown = lost.maximum((trace.distrust * (trace.running > 0.5)).cummax(0).values)
    unseen = by_part(unknown * counts * (max(best, 0.0 if replay.model.can_end else best) - earned).relu()).mean(0)
    rival = doubly_robust(evidence.rival, evidence.rival.trace(driver), ratio) if evidence.rival else None
    in_rival = np.median(by_part(rival.reward * rival.running), axis=0) if rival else None
    return Assessment(
        Returns(by_part(earned), in_rival, at_risk, unseen),
        float(outside.sum() / trace.running.sum()),
        float((lost * counts).sum() / counts.expand_as(lost).sum()),
        _departs(evidence, driver),
        trace,
        rival,
    )


def _lost(evidence: Evidence, trace: Trace, action: torch.Tensor) -> torch.Tensor:
    """A rollout that has ended stays as lost as it was then."""
    if not evidence.leverage:
        return torch.zeros_like(trace.reward)
    log, first = evidence.log_sample, evidence.simulation.scenarios.rows[0].numpy()
    start = torch.from_numpy(log.signals[first, : log.state.shape[1]]).float().expand_as(trace.state[:1])
    lost = evidence.leverage.lost(torch.cat([torch.cat([start, trace.state[:-1]]), action], dim=-1))
    return (lost * (trace.running > 0.5)).cummax(0).values


def _never_chosen(evidence: Evidence, action: torch.Tensor) -> torch.Tensor:
    """Gives 1 where a discrete action has a value that the log does not hold."""
    log, unknown = evidence.log_sample, np.zeros(action.shape[:-1], bool)
    for column, values in log.dataset.action_values.items():
        for value in values:
            if not np.isclose(log.data.action[evidence.judged, column], value).any():
                unknown |= np.isclose(action[..., column].numpy(), value)
    return torch.from_numpy(unknown).float()


@torch.no_grad()
def _departs(evidence: Evidence, driver: Driver) -> np.ndarray:
    """Says for each action whether the policy would differ from the log, if that does not show every action's
    effect.
    """
    replay, scenarios, log = evidence.simulation.replay, evidence.simulation.scenarios, evidence.log_sample
    if evidence.identification.known.all():
        return np.zeros(log.data.action.shape[1], bool)
    memory, apart = replay.watch(driver, scenarios.watched, 1), []
    for rows, own in zip(scenarios.rows[:500], scenarios.own, strict=False):
        action, memory = replay.ask(driver, rows, memory)
        apart.append((action[0, 0] - replay.row(rows).action)[own > 0].abs())
    moves = np.abs(log.data.action - log.data.action[log.before] if log.follows.any() else log.data.action.std(axis=0))
    usual = np.atleast_2d(moves).mean(axis=0)
    return torch.cat(apart).mean(0).numpy() > 0.2 * usual + 1e-4 * (log.dataset.action_max - log.dataset.action_min)


def gain_over(
    evidence: Evidence, ours: Returns, theirs: Returns, level: float = USUAL_LEVEL
) -> tuple[Interval, dict[str, float]]:
    """Also gives the size of each doubt. They add as squares, each on the side where it lies."""
    weights, gains = evidence.sampling.weights, ours.by_member - theirs.by_member
    by_member = gains @ weights
    estimate = float(np.median(by_member))
    apart, log = by_member - estimate, evidence.log_sample
    # With a history, an episode's first rows are not replayed, and a start is where controllers differ most.
    unreplayed = log.dataset.history / log.steps_per_episode
    in_rival = 0.0 if ours.in_rival is None else (ours.in_rival - theirs.in_rival) @ weights - estimate
    by_chance = float(ndtri((1 + level) / 2) / ndtri((1 + USUAL_LEVEL) / 2))  # What a higher level widens.
    spreads = [SPREAD_FACTOR * np.sqrt(2 * np.mean(side.clip(min=0) ** 2)) for side in (-apart, apart)]
    doubts = {
        "sampling": [by_chance * evidence.sampling.half_width(gains[np.abs(apart).argmin()])] * 2,
        "model_spread": [by_chance * spread for spread in spreads],
        "models_disagree": [max(-in_rival, 0), max(in_rival, 0)],
        "shared_error": [(SHARED_ERROR_SHARE + 2 * unreplayed) * abs(estimate) + log.resolution] * 2,
        "outside_the_data": [max(0, (a.at_risk + b.unseen) @ weights) for a, b in ((ours, theirs), (theirs, ours))],
    }
    if isinstance(evidence.simulation.replay, Ensemble):  # A replay gives back the log, so its level has no error.
        # The baseline holds the overestimate. A policy may suffer more than the log from what is missed, or not at all.
        under = max(evidence.backtest.error(-1), evidence.simulation.overestimate)
        doubts["backtest_error"] = [evidence.backtest.error(1), under]
    below, above = np.linalg.norm(list(doubts.values()), axis=0)
    gain = Interval(estimate=estimate, low=estimate - below, high=estimate + above)
    # The side that faces zero decides the verdict.
    return gain, {name: float(sides[estimate < 0]) for name, sides in doubts.items()}
