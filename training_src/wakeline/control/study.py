"""Goes from a log to what is known of the controller that runs now."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wakeline.control.analysed_log import Control
from wakeline.control.changes import last_change
from wakeline.control.laws import Law, OnOffLaw, PidLaw, Series
from wakeline.control.on_off import recover_on_off
from wakeline.control.pairing import Pair, compared_in_the_reward, possible_pairs
from wakeline.control.pid_recovery import RESTING_ROWS, ends_reached, long_rests, recover_pid, static_terms
from wakeline.control.sampling import (
    contradicts_itself,
    has_unlogged_setpoint,
    is_too_slow,
    lacks_a_set_point,
    settles_between_rows,
)
from wakeline.control.stated import is_faster_than_the_log, stated_law
from wakeline.control.windup import with_windup
from wakeline.logs.dataset import Dataset

STUDIED_ROWS, FITTED_ROWS = 200_000, 20_000  # The latest.
MOST_ACTIONS, MOST_VALUES = 8, 4_000_000  # They bound the audit's time on a wide log.
FEWEST_ROWS = 50  # Fewer cannot show a law.
MOST_EXTRA_MISFIT = 1.1  # The other states may explain this much more of an action, by chance or through a curve.


def study_control(dataset: Dataset) -> Control:
    """Outside a loop, only a clock that runs through the episodes can show that the controller changed."""
    whole = Control(np.ones(len(dataset.transitions), bool))
    declares_a_loop = bool(dataset.controllers) or dataset.memory == "auto"
    if dataset.is_vector and not (declares_a_loop or dataset.is_dated):
        return whole
    control = _studied(
        dataset if dataset.is_in_order else _in_no_order(dataset), dataset.is_vector and not declares_a_loop
    )
    if control.is_a_loop or dataset.is_dated:
        return control
    tested = dataset.test is not None and control.changed_at is None
    return replace(control if tested else whole, compared=control.compared, set_points=control.set_points)


def _in_no_order(dataset: Dataset) -> Dataset:
    """Returns the episodes in an order that their returns alone decide, with good and bad ones mixed."""
    ranked = np.argsort(dataset.returns, kind="stable")
    order = np.empty_like(ranked)
    order[ranked] = np.random.default_rng(0).permutation(len(ranked))
    return replace(dataset, order=order)


def _studied(dataset: Dataset, has_no_loop: bool) -> Control:
    data, limits = dataset.transitions, np.array([dataset.action_min, dataset.action_max])
    states = dataset.present_states
    rows = dataset.latest(min(STUDIED_ROWS, max(MOST_VALUES // states, FITTED_ROWS)))
    action = data.action[rows]
    if dataset.test is not None:  # At a limit, what the controller asked for is not known.
        action = np.where((action <= limits[0]) | (action >= limits[1]), action, action - dataset.test[rows])
    series = Series(data.state[rows, :states], action, np.diff(data.episode[rows], prepend=-1) == 0)
    today = np.zeros(len(data), bool)
    if series.follows.sum() < FEWEST_ROWS or dataset.teams is not None:
        return Control(~today)

    first = last_change(series, limits) if dataset.is_in_order else 0
    rows, series = rows[first:], series.take(np.arange(first, len(rows)))
    latest = series.take(np.arange(len(rows))[-FITTED_ROWS:])
    pairs = possible_pairs(latest, dataset.external[:states], dataset.external_is_declared)
    pairs = [pair for pair in pairs if not (has_no_loop or set(pair) & set(dataset.categories))]
    known = compared_in_the_reward(dataset, pairs, rows[-FITTED_ROWS // 4 :])
    pairs.sort(key=lambda pair: (pair not in known, pair[1] is not None))
    too_slow = [pair for pair in known if is_too_slow(latest, pair)]
    laws: list[Law] = []
    unpaired, without_set_point = [] if known else _unpaired(dataset, pairs), []
    for action in range(min(limits.shape[1], MOST_ACTIONS)):
        law: Law | None = recover_on_off(latest, action, pairs)
        if not law and action not in dataset.action_values:
            law = recover_pid(latest, action, tuple(limits[:, action]), pairs, known)
        if law and not dataset.controllers.get(action) and not _is_a_loop(latest, law, known, dataset.external):
            law = None
        if (
            isinstance(law, PidLaw)
            and law.set_point is not None
            and (contradicts_itself(law) or settles_between_rows(latest, law))
        ):
            too_slow.append((law.measurement, law.set_point))
        spec = dataset.controllers.get(action)
        if (
            isinstance(law, PidLaw)
            and law.set_point is None
            and law.measurement in unpaired
            and has_unlogged_setpoint(latest, law)
        ):
            without_set_point.append((action, law.measurement))
            continue
        if spec and spec.p:
            is_known = law and (not known or (law.measurement, law.set_point) in known)
            compared = Law(action=action, measurement=known[0][0], set_point=known[0][1]) if len(known) == 1 else None
            law = law if is_known else compared
        law = stated_law(dataset, latest, action, spec, law) if spec else law
        if isinstance(law, PidLaw) and is_faster_than_the_log(law, spec, dataset.control_period):
            too_slow += [(law.measurement, law.set_point)] if law.set_point is not None else []
        if (law and spec and spec.p) or (
            law and not any({law.measurement, law.set_point} & set(pair) for pair in too_slow)
        ):
            laws.append(with_windup(latest, law, limits[:, action]) if isinstance(law, PidLaw) else law)

    if not (laws or without_set_point):
        without_set_point = lacks_a_set_point(latest, unpaired)

    manual = np.zeros(len(rows), bool)
    if len({*known, *too_slow, *without_set_point}) >= limits.shape[1]:  # In a split range, outputs rest in turn.
        for action in set(range(limits.shape[1])) - {law.action for law in laws} - set(dataset.action_values):
            manual |= _left_alone(series, action)
    for law in laws:
        if isinstance(law, PidLaw):
            manual |= _in_manual(series, law, limits[:, law.action])
        elif isinstance(law, OnOffLaw):
            manual |= _overridden(series, law)
    manual &= manual.mean() < 0.5  # Or else leaving it alone is how this loop is run.
    if dataset.test is not None and len(laws) < limits.shape[1]:  # With no law to replay, it takes rows with no test.
        tested = dataset.test[rows].any(axis=1)
        manual |= tested & (tested.mean() < 0.8)
    today[rows[~manual]] = True
    set_points = {law.set_point for law in laws} | {wanted for _, wanted in known if dataset.external[wanted]}
    return Control(
        today,
        laws,
        known,
        sorted(column for column in set_points if column is not None),
        changed_at=int(rows[0]) if first else None,
        manual_rows=int(manual.sum()),
        too_slow=list(dict.fromkeys(too_slow)),
        without_set_point=without_set_point,
    )


def _is_a_loop(series: Series, law: Law, known: Sequence[Pair], external: np.ndarray) -> bool:
    """A few terms fit some of any policy. So a law needs a set point that the reward compares or that nothing moves,
    or else it must explain the action about as well as a regression on all the states does.
    """
    if (law.measurement, law.set_point) in known or (law.set_point is not None and external[law.set_point]):
        return True
    if isinstance(law, PidLaw) and law.proportional * law.integral < 0:
        return False
    others = series.state.shape[1] - 2 - len(getattr(law, "feed_forward", ()))
    if others <= 0 or not isinstance(law, PidLaw):
        return True
    values = series.action[:, law.action]
    low, high = ends_reached(values, (-np.inf, np.inf))
    rows = np.flatnonzero(series.follows & (values > low) & (values < high))

    def missed(state: np.ndarray) -> float:
        inputs = np.column_stack([state[rows], state[rows - 1], values[rows - 1], np.ones(len(rows))])
        return float(np.var(values[rows] - inputs @ np.linalg.lstsq(inputs, values[rows], rcond=None)[0]))

    own = [column for column in (law.measurement, law.set_point, *law.feed_forward) if column is not None]
    return missed(series.state[:, own]) <= MOST_EXTRA_MISFIT * missed(series.state) + 1e-6 * values.var()


def _unpaired(dataset: Dataset, pairs: list[Pair]) -> list[int]:
    shape = dataset.present_states, len(dataset.action_names)
    return [column for column, wanted in pairs if wanted is None and dataset.reward.reads(column, *shape)]


def _in_manual(series: Series, law: PidLaw, limits: np.ndarray) -> np.ndarray:
    """Marks the rows where the action rests while the law would have moved it well beyond its usual steps.

    At a limit, the law must also pull away from it, as in a shutdown. In saturation it pushes into it.
    """
    values = series.action[:, law.action]
    move = series.changes(values)
    spell = np.cumsum((move != 0) | ~series.follows) - 1
    asked = np.cumsum(series.changes(static_terms(law, series.state)) + law.integral * law.error(series.state))
    starts = np.flatnonzero(np.diff(spell, prepend=-1))
    wanted = np.maximum.reduceat(asked, starts) - np.minimum.reduceat(asked, starts)
    resting = (np.bincount(spell) >= RESTING_ROWS) & (wanted > 3 * np.median(np.abs(move[move != 0])))
    low, high = ends_reached(values, limits)
    upwards = np.sign(law.error(series.state) * (law.integral or law.proportional))
    away = np.where(values <= low, upwards > 0, np.where(values >= high, upwards < 0, True))
    return (resting & (np.bincount(spell, away) > 0.8 * np.bincount(spell)))[spell]


def _left_alone(series: Series, action: int) -> np.ndarray:
    """Marks, with no law to go by, where an action that otherwise moves in most rows rests off its limits."""
    values = series.action[:, action]
    inside = (values > values.min()) & (values < values.max())
    rests = long_rests(series, values, inside)
    return rests & (2 * np.count_nonzero(series.changes(values)[inside & ~rests]) > (inside & ~rests).sum())


def _overridden(series: Series, law: OnOffLaw) -> np.ndarray:
    """Marks the rows where the switch stays against its rule for long."""
    error, raising = law.error(series.state), series.action[:, law.action] == law.raising
    against = np.where(raising, error < law.lower, error > law.upper)
    spell = np.cumsum(np.diff(against, prepend=False) | ~series.follows)
    return against & (np.bincount(spell)[spell] >= RESTING_ROWS)
