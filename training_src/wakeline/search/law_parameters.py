"""Holds what may be changed in a law: settings that are turned, and choices that are tried one by one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.policies.interface import PolicyInterface
from wakeline.training.problem import LawSearchSpace

MOST_FED = 6  # States for each loop.
FILTER_RATIO = 10  # The derivative time over its filter, which is the textbook's N.
MOST_NAMES = 12  # Of all categories. More are left to the networks.


@dataclass(frozen=True)
class Parameter:
    """Holds one setting of one law, as a function of a number that is 0 for the law as it is, and 1 for a
    bold change.
    """

    action: int
    turn: Callable[[Law, float], Law]


class Change(NamedTuple):
    action: int
    setting: int  # Changes of one action and setting exclude each other.
    make: Callable[[Law], Law]


def other_values(laws: Sequence[Law], interface: PolicyInterface, law_space: LawSearchSpace) -> Iterator[Change]:
    """Yields each value of each discrete action that has no law: for each name of a category, or else for good."""

    def resting(law: PidLaw, name: int, value: float) -> Law:
        return (
            replace(law, by_category=law.by_category | {name: value - law.bias}) if names else replace(law, bias=value)
        )

    names, switching = _names(interface), interface.switching
    for law in laws:
        if isinstance(law, PidLaw) and switching and switching.discrete[law.action] and law_space.free[law.action]:
            for name, value in product(range(names or 1), switching.values[:, law.action].unique().tolist()):
                yield Change(law.action, name, partial(resting, name=name, value=value))


def old_feeds(laws: Sequence[Law], before: Sequence[Law]) -> Iterator[Change]:
    """Yields each feed-forward, put back as it was."""

    def put_back(law: PidLaw, old: PidLaw, column: int) -> Law:
        gains = {own: gain for own, gain in law.feed_forward.items() if own != column}
        return replace(law, feed_forward=gains | {own: gain for own, gain in old.feed_forward.items() if own == column})

    for law, old in zip(laws, before, strict=True):
        if isinstance(law, PidLaw) and isinstance(old, PidLaw):
            yield from (Change(law.action, c, partial(put_back, old=old, column=c)) for c in law.feed_forward)


def _names(interface: PolicyInterface) -> int:
    return interface.categories.width if interface.categories and interface.categories.width <= MOST_NAMES else 0


def parameters_of(
    law: Law, interface: PolicyInterface, law_space: LawSearchSpace, units: np.ndarray, extended: bool, steers: bool
) -> list[Parameter]:
    remembers = np.inf if interface.rates is not None else interface.history
    if isinstance(law, OnOffLaw):
        turns = _on_off_turns(law_space.errors[law.action], remembers, extended)
    else:
        assert isinstance(law, PidLaw)
        turns = _pid_turns(law, law_space, units[1], interface.states, remembers, extended) if law.proportional else []
    if steers and turns:
        turns += _set_point_turns(
            law, max(units[1, law.measurement], law_space.errors[law.action]) / (1 + 3 * extended)
        )
    if extended and isinstance(law, PidLaw) and not (interface.switching and interface.switching.discrete[law.action]):
        turns += _recipe_turns(law, interface, units[1, interface.states + law.action])
    return [Parameter(law.action, turn) for turn in turns]


def _recipe_turns(law: PidLaw, interface: PolicyInterface, size: float) -> list[Callable]:
    """An action with no law gets a value for each category. A loop gets a head start when the category changes."""
    step = size if law.proportional else 2 * size

    def turn(name: int) -> Callable:
        return lambda law, by: replace(law, by_category=law.by_category | {name: by * step})

    shifted = [] if law.proportional else [lambda law, by: replace(law, bias=law.bias + by * step)]
    return shifted + [turn(name) for name in range(_names(interface))]


def with_free_set_point(law: Law, law_space: LawSearchSpace) -> Law:
    """Near a limit, the set point is a setting too. One that the reward asks for is only held within two ends."""
    lowest, mean, highest = law_space.set_points[:, law.action].tolist()
    if law.set_point is None or not law_space.free[law.action]:
        return law
    if law_space.tracks[law.action]:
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
    """Lengthens a time on a logarithmic scale that reaches zero."""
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
    law: PidLaw, law_space: LawSearchSpace, scale: np.ndarray, states: int, remembers: float, extended: bool
) -> list[Callable]:
    size = scale[states + law.action]

    def with_gain(law: PidLaw, by: float) -> PidLaw:
        # A law that is nearly all integral has a proportional gain of any sign, and none to scale.
        gain = law.proportional if law.proportional * law.integral >= 0.1 * law.integral**2 else 0.1 * law.integral
        return replace(law, proportional=gain * np.exp(by), derivative=law.derivative * np.exp(by))

    def with_integral(law: PidLaw, by: float) -> PidLaw:
        return replace(law, integral=(law.integral or law.proportional / 50) * np.exp(by))

    def with_derivative(law: PidLaw, by: float) -> PidLaw:
        time = _lengthened(law.derivative / law.proportional, by)
        lag = max(law.derivative_filter, time / FILTER_RATIO) if remembers == np.inf else 0.0
        return replace(law, derivative=law.proportional * time, derivative_filter=lag)

    def fed(column: int) -> Callable:
        step = size / scale[column] / 2

        def turn(law: PidLaw, by: float) -> PidLaw:
            gain = law.feed_forward.get(column, 0.0) + by * step
            return replace(law, feed_forward=law.feed_forward | {column: gain}) if by else law

        return turn

    turns: list[Callable] = [with_gain]
    turns += [with_integral] if remembers else [lambda law, by: replace(law, bias=law.bias + by * size / 2)]
    # A derivative acts on the noise and the dead time within one scan, so the rows must be the scans.
    turns += [with_derivative] * (
        remembers >= 2 and bool(law.derivative or not (law.acts_between_rows or law.scan > 1))
    )
    if law.set_point is not None and (extended or not remembers):
        turns.append(lambda law, by: replace(law, set_point_weight=law.set_point_weight + by / 2))
    if extended and remembers == np.inf:
        turns += [_time_turn("measurement_filter"), _time_turn("derivative_filter")]
    columns = dict.fromkeys([*law.feed_forward, *law_space.loads, *law_space.numbers * extended])
    return turns + [fed(column) for column in columns if column not in (law.measurement, law.set_point)][:MOST_FED]
