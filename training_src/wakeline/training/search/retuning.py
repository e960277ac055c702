"""Retuning the logged laws in the picking model, by the cross-entropy method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from wakeline.compute.device import on_device
from wakeline.logs.control.laws import Law, OnOffLaw, PidLaw
from wakeline.logs.control.pid import prompt_terms
from wakeline.plant.rollouts import Simulation
from wakeline.policies.controller import Controller
from wakeline.policies.laws.logged import law_of, typed_law_of
from wakeline.policies.ports import Ports
from wakeline.training.problem import Tunable
from wakeline_core.result import Judgement

POPULATION, ELITE, MOST_ROUNDS = 32, 8, 30
SCENARIO_STEPS = 6000
# The margin against the model's error: a tuning is rated on plants whose gain is this many times the model's.
STRAINS = (1.0, 1.15, 1 / 1.15)
LIMIT_STRAINS = (1.0, 1.1, 1 / 1.1, 1.05, 1 / 1.05)  # Near a limit, no member may be left out.
GENTLER = (0.55, 0.3)
MOST_FED = 6  # States for each loop.


@dataclass(frozen=True)
class Knob:
    """One setting of one law, as a function of a number that is 0 for the law as it is, and 1 for a bold change."""

    action: int
    turn: Callable[[Law, float], Law]


def retune(
    simulation: Simulation,
    ports: Ports,
    tunable: Tunable,
    start: Sequence[Law],
    extended: bool,
    resolution: float,
    should_stop: Callable[[], bool],
) -> list[Law] | None:
    """The plain retuning keeps the logged form, so that its settings can be typed in. The `extended` one may also
    weigh the set point, filter, and answer other loops' states. None if there is nothing to turn.
    """
    units, steers = simulation.replay.units.cpu().numpy(), simulation.constraints is not None
    start = [_steerable(law, tunable) if steers and not extended else law for law in start]
    knobs = [
        k for law in start if tunable.free[law.action] for k in _knobs(law, ports, tunable, units, extended, steers)
    ]
    plain = [k for law in start if tunable.free[law.action] for k in _knobs(law, ports, tunable, units, False, steers)]
    if not knobs or (extended and len(knobs) == len(plain)):
        return None

    def tuning(point: np.ndarray) -> list[Law]:
        laws = list(start)
        for knob, value in zip(knobs, point, strict=True):
            laws[knob.action] = knob.turn(laws[knob.action], float(value))
        # Whatever the gains, the action at the log's usual state stays where the bias puts it.
        return [
            replace(new, bias=new.bias + float(prompt_terms(old, units[:1])[0] - prompt_terms(new, units[:1])[0]))
            if isinstance(new, PidLaw) and isinstance(old, PidLaw)
            else new
            for old, new in zip(start, laws, strict=True)
        ]

    device, built = simulation.replay.table.device, law_of if extended else typed_law_of
    law = on_device(built([start] * POPULATION, ports), device)
    if constraints := simulation.constraints:  # Passes are rare, so it takes every scenario to count them.
        simulation = replace(simulation, constraints=replace(constraints, aims=0.8 * constraints.aims))
    trial = simulation.strained(LIMIT_STRAINS) if steers else simulation.shortened(SCENARIO_STEPS).strained(STRAINS)
    returns = trial.returns(Controller(ports, law), POPULATION)

    def rated(points: np.ndarray) -> np.ndarray:
        tried = built([tuning(point) for point in points], ports)
        for part in fields(law):
            for old, new in zip(*(tree_leaves(getattr(one, part.name)) for one in (law, tried)), strict=True):
                if old is not None:
                    old.copy_(new)
        return returns().mean(0).nan_to_num(-torch.inf).cpu().numpy()

    best = _cross_entropy(rated, len(knobs), 0.5 if extended else 1.0, resolution / 4, should_stop)
    if extended:
        return tuning(best)
    rows, usual = np.eye(len(knobs)) * best, tuning(0 * best)
    adding = [place for place, row in enumerate(rows) if _feeds_otherwise(tuning(row), usual)]
    return [_without_idle_ends(law, tunable) for law in tuning(_without_idle_turns(rated, best, adding, resolution))]


def _feeds_otherwise(laws: Sequence[Law], usual: Sequence[Law]) -> bool:
    return any(getattr(a, "feed_forward", 0) != getattr(b, "feed_forward", 0) for a, b in zip(laws, usual, strict=True))


def _without_idle_turns(
    rated: Callable[[np.ndarray], np.ndarray], best: np.ndarray, places: Sequence[int], resolution: float
) -> np.ndarray:
    """A feed-forward that earns nothing takes any value by chance, and would be typed in all the same."""
    if not (places := places[: POPULATION - 1]):
        return best
    points, tried = np.tile(best, (POPULATION, 1)), np.arange(len(places))
    points[tried + 1, places] = 0
    weakest_first = np.array(places)[np.argsort(-rated(points)[tried + 1])]
    points[:] = best
    for count, place in enumerate(weakest_first, 1):
        points[count:, place] = 0
    scores = rated(points)
    return points[np.flatnonzero(scores >= scores[0] - resolution)[-1]]


def gentler(logged: Sequence[Law], tuned: Sequence[Law], state: np.ndarray) -> Iterator[list[Law]]:
    """Tunings part of the way from the logged one. A sluggish loop's log hides its dead time, and so can vouch for a
    step towards the best tuning where it cannot for the whole way.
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
        return replace(law, bias=new.bias + float(np.mean(prompt_terms(new, state) - prompt_terms(law, state))))

    for share in GENTLER if all(isinstance(law, PidLaw) for law in tuned) else ():
        yield [part_way(old, new, share) for old, new in zip(logged, tuned, strict=True)]


def is_too_bold(judgement: Judgement) -> bool:
    unsure = judgement.cause in ("policy_leaves_the_data", "model_predicts_badly")
    return judgement.verdict == "worse" or (unsure and bool(judgement.gain or judgement.outside_share))


def _without_idle_ends(law: Law, tunable: Tunable) -> Law:
    """One that no logged set point reaches would only be in the way of a new one."""
    lowest, _, highest = tunable.set_points[:, law.action]
    return replace(
        law,
        lowest=law.lowest if law.lowest > lowest else -np.inf,
        highest=law.highest if law.highest < highest else np.inf,
    )


def _cross_entropy(
    rated: Callable[[np.ndarray], np.ndarray], size: int, reach: float, enough: float, should_stop: Callable[[], bool]
) -> np.ndarray:
    """The best point tried. The elite's spread is taken around the old mean, which keeps it wide along a slope."""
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
        if should_stop() or (len(history) > 3 and flat and history[-1] - history[-4] < enough):
            break
    return best


def _knobs(law: Law, ports: Ports, tunable: Tunable, units: np.ndarray, extended: bool, steers: bool) -> list[Knob]:
    remembers = np.inf if ports.rates is not None else ports.history
    if isinstance(law, OnOffLaw):
        turns = _on_off_turns(tunable.errors[law.action], remembers, extended)
    else:
        assert isinstance(law, PidLaw)
        turns = _pid_turns(law, tunable, units[1], ports.states, remembers, extended) if law.proportional else []
    if steers and turns:
        turns += _set_point_turns(law, max(units[1, law.measurement], tunable.errors[law.action]) / (1 + 3 * extended))
    return [Knob(law.action, turn) for turn in turns]


def _steerable(law: Law, tunable: Tunable) -> Law:
    """Near a limit, the set point is a setting too. One that the reward asks for is only held within two ends."""
    lowest, mean, highest = tunable.set_points[:, law.action].tolist()
    if law.set_point is None or not tunable.free[law.action]:
        return law
    if tunable.tracks[law.action]:
        return replace(law, lowest=lowest, highest=highest)
    fixed = replace(law, set_point=None, target=mean)
    if isinstance(fixed, PidLaw):
        bias = fixed.bias + fixed.proportional * (fixed.set_point_weight - 1) * mean
        return replace(fixed, set_point_weight=1.0, bias=bias)
    return fixed


def _set_point_turns(law: Law, size: float) -> list[Callable]:
    def turn(name: str, step: float) -> Callable:
        return lambda law, by: replace(law, **{name: getattr(law, name) + by * step})

    if law.set_point is None:
        return [turn("target", 2 * size)]
    return [turn(name, size / 2) for name in ("lowest", "highest") if np.isfinite(getattr(law, name))]


def _lengthened(time: float, by: float) -> float:
    """On a logarithmic scale that reaches zero."""
    return max(0.0, (1 + time) * np.exp(1.2 * by) - 1)


def _time_turn(name: str) -> Callable:
    return lambda law, by: replace(law, **{name: _lengthened(getattr(law, name), by)})


def _on_off_turns(error: float, remembers: float, extended: bool) -> list[Callable]:
    def widened(law: OnOffLaw, by: float) -> OnOffLaw:
        middle, half = (law.upper + law.lower) / 2, max((law.upper - law.lower) / 2, error / 20) * np.exp(by)
        return replace(law, upper=middle + half, lower=middle - half)

    turns = [lambda law, by: replace(law, upper=law.upper + by * error / 2, lower=law.lower + by * error / 2)]
    turns += [widened] * (remembers > 0)
    names = ("look_ahead", "derivative_filter")[: int(min(remembers, 1) + (remembers == np.inf))] if extended else ()
    return [*turns, *(lambda law, by, name=name: _time_turn(name)(law, 2 * by) for name in names)]


def _pid_turns(
    law: PidLaw, tunable: Tunable, scale: np.ndarray, states: int, remembers: float, extended: bool
) -> list[Callable]:
    size = scale[states + law.action]

    def with_gain(law: PidLaw, by: float) -> PidLaw:
        # A law that is nearly all integral has a proportional gain of any sign, and none to scale.
        gain = law.proportional if law.proportional * law.integral >= 0.1 * law.integral**2 else 0.1 * law.integral
        return replace(law, proportional=gain * np.exp(by), derivative=law.derivative * np.exp(by))

    def with_integral(law: PidLaw, by: float) -> PidLaw:
        return replace(law, integral=(law.integral or law.proportional / 50) * np.exp(by))

    def with_derivative(law: PidLaw, by: float) -> PidLaw:
        return replace(law, derivative=law.proportional * _lengthened(law.derivative / law.proportional, by))

    def fed(column: int) -> Callable:
        step = size / scale[column] / 2

        def turn(law: PidLaw, by: float) -> PidLaw:
            gain = law.feed_forward.get(column, 0.0) + by * step
            return replace(law, feed_forward=law.feed_forward | {column: gain}) if by else law

        return turn

    turns: list[Callable] = [with_gain]
    turns += [with_integral] if remembers else [lambda law, by: replace(law, bias=law.bias + by * size / 2)]
    turns += [with_derivative] * (remembers >= 2)
    if law.set_point is not None and (extended or not remembers):
        turns.append(lambda law, by: replace(law, set_point_weight=law.set_point_weight + by / 2))
    if extended and remembers == np.inf:
        turns += [_time_turn("measurement_filter"), _time_turn("derivative_filter")]
    columns = dict.fromkeys([*law.feed_forward, *tunable.loads, *range(states * extended)])
    return turns + [fed(column) for column in columns if column not in (law.measurement, law.set_point)][:MOST_FED]
