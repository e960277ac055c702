"""Retunes the logged laws in the picking model, by the cross-entropy method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import accumulate

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from wakeline.compute.clock import Deadline
from wakeline.compute.device import on_device
from wakeline.control.laws import Law, PidLaw
from wakeline.control.pid_recovery import static_terms
from wakeline.judge.gate import AIMED_PEAK, MOST_FOR_A_MASTER, factor_for_a_master
from wakeline.judge.margins import worst_peak
from wakeline.plant.rollouts import Simulation
from wakeline.policies.controller import Controller
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.logged import law_of, typed_law_of
from wakeline.search.law_parameters import (
    Change,
    Parameter,
    old_feeds,
    other_values,
    parameters_of,
    with_free_set_point,
)
from wakeline.training.problem import LawSearchSpace

POPULATION, ELITE, MOST_ROUNDS = 32, 8, 30  # A population costs little more than one tuning.
SCENARIO_STEPS = 6000  # Enough to rank tunings, since all meet the same loads.
# The margin against the model's error: a tuning is rated on plants whose gain is this many times the model's.
GAIN_FACTORS = (1.0, 1.15, 1 / 1.15)
LIMIT_GAIN_FACTORS = (1.0, 1.1, 1 / 1.1, 1.05, 1 / 1.05)  # Near a limit, no member may be left out.
SHORTFALL_PRICE = 200  # In the log's resolutions, which is four times how the reward varies: more than any gain.
GENTLER = (0.55, 0.3)  # Shares of the way from the logged tuning, on a logarithmic scale.


def retune(
    simulation: Simulation,
    interface: PolicyInterface,
    law_space: LawSearchSpace,
    start: Sequence[Law],
    extended: bool,
    resolution: float,
    deadline: Deadline,
) -> list[Law] | None:
    """The plain retuning keeps the logged form, so that its settings can be typed in. The `extended` one may also
    weigh the set point, filter, and answer other loops' states. None if there is nothing to turn.
    """
    units, steers = simulation.replay.units.cpu().numpy(), simulation.constraints is not None
    start = [with_free_set_point(law, law_space) if steers and not extended else law for law in start]

    def parameters_for(more: bool) -> list[Parameter]:
        free = (law for law in start if law_space.free[law.action])
        return [
            parameter for law in free for parameter in parameters_of(law, interface, law_space, units, more, steers)
        ]

    parameters, choices = parameters_for(extended), list(other_values(start, interface, law_space)) if extended else []
    already_turned = len(parameters_for(False)) if extended else 0
    if not choices and len(parameters) == already_turned:
        return None

    def centred(laws: Sequence[Law]) -> list[Law]:
        """Whatever the gains, the action at the log's usual state stays where the bias puts it."""
        return [
            replace(new, bias=new.bias + float(static_terms(old, units[:1])[0] - static_terms(new, units[:1])[0]))
            if isinstance(new, PidLaw) and isinstance(old, PidLaw)
            else new
            for old, new in zip(start, laws, strict=True)
        ]

    device, built = simulation.replay.table.device, law_of if extended else typed_law_of
    law = on_device(built([start] * POPULATION, interface), device)
    if constraints := simulation.constraints:  # Passes are rare, so it takes every scenario to count them.
        simulation = replace(simulation, constraints=replace(constraints, aims=0.8 * constraints.aims))
    trial = (
        simulation.with_gain_factors(LIMIT_GAIN_FACTORS)
        if steers
        else simulation.shortened(SCENARIO_STEPS).with_gain_factors(GAIN_FACTORS)
    )
    returns = trial.returns(Controller(interface, law), POPULATION)

    def rated(tunings: Sequence[Sequence[Law]]) -> np.ndarray:
        if len(tunings) > POPULATION:
            return np.append(rated(tunings[:POPULATION]), rated(tunings[POPULATION:]))
        tried = built([*map(centred, tunings), *[start] * (POPULATION - len(tunings))], interface)
        for part in fields(law):
            for old, new in zip(*(tree_leaves(getattr(one, part.name)) for one in (law, tried)), strict=True):
                if old is not None:
                    old.copy_(new)
        scores = returns().mean(0).nan_to_num(-torch.inf).cpu().numpy()[: len(tunings)]
        return scores - SHORTFALL_PRICE * resolution * np.array([_shortfall(laws, law_space) for laws in tunings])

    def turned(point: np.ndarray) -> list[Law]:
        laws = list(chosen)
        for parameter, value in zip(parameters, point, strict=True):
            laws[parameter.action] = parameter.turn(laws[parameter.action], float(value))
        return laws

    best = chosen = _changed(rated, start, choices, 0.0)
    if parameters:
        search = len(parameters), 0.5 if extended else 1.0, resolution / 4, deadline
        best = turned(_cross_entropy(lambda points: rated([*map(turned, points)]), *search))
    if extended:
        return centred(best if deadline.has_passed else _changed(rated, best, choices, 0.0))
    # A feed-forward that earns nothing takes any value by chance, and would be typed in all the same.
    best = _changed(rated, best, list(old_feeds(best, start)), resolution)
    return [_without_idle_ends(law, law_space) for law in centred(best)]


def _shortfall(laws: Sequence[Law], law_space: LawSearchSpace) -> float:
    """Returns how far the laws are from the room that the gate will ask for: 0 if they have it, and about 1 at most."""
    total = 0.0
    for law, logged in zip(laws, law_space.laws, strict=True):
        if (
            isinstance(law, PidLaw)
            and isinstance(logged, PidLaw)
            and (plant := law_space.plants.get(law.action)) is not None
        ):
            total += max(0.0, 1 - AIMED_PEAK / worst_peak(law, plant))
            if logged.has_a_master:
                total += max(0.0, 1 - MOST_FOR_A_MASTER**0.5 / factor_for_a_master(logged, law, plant))
    return total


def _changed(
    rated: Callable[[Sequence[Sequence[Law]]], np.ndarray], laws: Sequence[Law], changes: list[Change], spare: float
) -> list[Law]:
    """Returns the laws with the best change of each setting, the best first, for as long as that loses no more than
    `spare`.
    """

    def made(laws: Sequence[Law], change: Change) -> list[Law]:
        return [change.make(law) if law.action == change.action else law for law in laws]

    if not changes:
        return list(laws)
    best: dict[tuple[int, int], Change] = {}
    for place in np.argsort(-rated([made(laws, change) for change in changes]), kind="stable"):
        best.setdefault(changes[place][:2], changes[place])
    tunings = list(accumulate(best.values(), made, initial=list(laws)))
    scores = rated(tunings)
    return tunings[np.flatnonzero(scores >= scores.max() - spare)[-1]]


def gentler(logged: Sequence[Law], tuned: Sequence[Law], state: np.ndarray) -> Iterator[list[Law]]:
    """Yields tunings part of the way from the logged one. A sluggish loop's log hides its dead time, and so can vouch
    for a step towards the best tuning where it cannot for the whole way.
    """

    def between(old: float, new: float, share: float) -> float:
        return float(old * (new / old) ** share if old * new > 0 else old + share * (new - old))

    def part_way(old: Law, new: Law, share: float) -> Law:
        if not (isinstance(old, PidLaw) and isinstance(new, PidLaw)):
            return new
        law = replace(
            new,
            proportional=between(old.proportional, new.proportional, share),
            integral=between(old.integral, new.integral, share),
            derivative=old.derivative + share**2 * (new.derivative - old.derivative),
        )
        return replace(law, bias=new.bias + float(np.mean(static_terms(new, state) - static_terms(law, state))))

    for share in GENTLER if all(isinstance(law, PidLaw) for law in tuned) else ():
        yield [part_way(old, new, share) for old, new in zip(logged, tuned, strict=True)]


def _without_idle_ends(law: Law, law_space: LawSearchSpace) -> Law:
    """One that no logged set point reaches would only be in the way of a new one."""
    lowest, _, highest = law_space.set_points[:, law.action]
    return replace(
        law,
        lowest=law.lowest if law.lowest > lowest else -np.inf,
        highest=law.highest if law.highest < highest else np.inf,
    )


def _cross_entropy(
    rated: Callable[[np.ndarray], np.ndarray], size: int, reach: float, enough: float, deadline: Deadline
) -> np.ndarray:
    """Returns the best point tried.

    The elite's spread is taken around the old mean, which keeps it wide along a slope.
    """
    random, mean, cover = np.random.default_rng(0), np.zeros(size), np.eye(size) * reach**2
    best, history, pace = mean, [], min(0.7, ELITE / (2 * size))
    weights = np.log(ELITE + 0.5) - np.log(np.arange(1, ELITE + 1))
    weights /= weights.sum()
    for _ in range(MOST_ROUNDS):
        points = random.multivariate_normal(mean, cover, POPULATION).clip(-5, 5)
        points[:2] = best, mean
        scores = rated(points)
        elite = np.argsort(-scores, kind="stable")[:ELITE]
        best, apart = points[elite[0]], points[elite] - mean
        mean, cover = mean + weights @ apart, (1 - pace) * cover + pace * (apart.T * weights) @ apart
        history.append(scores[elite[0]])
        flat = scores[elite[0]] - scores[elite[-1]] < 4 * enough
        if deadline.has_passed or (len(history) > 3 and flat and history[-1] - history[-4] < enough):
            break
    return best
