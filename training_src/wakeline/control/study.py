"""Goes from a log to what is known of the controller that runs now."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wakeline.control.analysed_log import Control
from wakeline.control.changes import last_change
from wakeline.control.coupling import has_a_master, is_a_load, past_of
from wakeline.control.laws import Law, PidLaw, Series
from wakeline.control.manual import in_manual, nudged
from wakeline.control.on_off import recover_on_off
from wakeline.control.pairing import MOST_PAIRED_STATES, Pair, compared_in_the_reward, possible_pairs
from wakeline.control.pid_recovery import ends_reached, recover_pid
from wakeline.control.recording import Recording, recording_of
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
MOST_MANUAL = 0.7  # Of the rows. With more, leaving the output alone is how this loop is run.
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

    # An operator's spells are no other controller, and no part of this one's law.
    by_hand = np.any([nudged(series, action) for action in range(min(limits.shape[1], MOST_ACTIONS))], axis=0)
    by_hand &= by_hand.mean() < MOST_MANUAL
    automatic = series._replace(follows=series.follows & ~by_hand)
    first = last_change(automatic, limits) if dataset.is_in_order else 0
    latest = automatic.take(first + np.flatnonzero(~by_hand[first:])[-FITTED_ROWS:])
    rows, series = rows[first:], series.take(np.arange(first, len(rows)))
    pairs = possible_pairs(latest, dataset)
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
        if (law and (law.is_exact or (spec and spec.p))) or (
            law and not any({law.measurement, law.set_point} & set(pair) for pair in too_slow)
        ):
            laws.append(with_windup(latest, law, limits[:, action]) if isinstance(law, PidLaw) else law)

    if not (laws or without_set_point):
        without_set_point = lacks_a_set_point(latest, unpaired)

    manual = np.zeros(len(rows), bool)
    if len({*known, *too_slow, *without_set_point}) >= limits.shape[1]:  # In a split range, outputs rest in turn.
        for action in set(range(limits.shape[1])) - {law.action for law in laws} - set(dataset.action_values):
            manual |= in_manual(series, action, None, limits[:, action])
    for law in laws:
        manual |= in_manual(series, law.action, law, limits[:, law.action])
    manual &= manual.mean() < MOST_MANUAL
    if dataset.test is not None and len(laws) < limits.shape[1]:  # With no law to replay, it takes rows with no test.
        tested = dataset.test[rows].any(axis=1)
        manual |= tested & (tested.mean() < 0.8)
    today[rows[~manual]] = True
    set_points = {law.set_point for law in laws} | {wanted for _, wanted in known if dataset.external[wanted]}
    recordings = _recordings(latest, laws, known)
    hidden = {own.measurement for own in recordings if own.hides_the_plant}  # A line to a later point looks quick.
    return Control(
        today,
        [_in_its_setting(law, latest, dataset, recordings) for law in laws],
        known,
        sorted(column for column in set_points if column is not None),
        changed_at=int(rows[0]) if first else None,
        manual_rows=int(manual.sum()),
        too_slow=[pair for pair in dict.fromkeys(too_slow) if pair[0] not in hidden],
        without_set_point=without_set_point,
        recordings=recordings,
        moved=_moved_states(latest, laws, dataset),
    )


def _recordings(series: Series, laws: Sequence[Law], known: Sequence[Pair]) -> list[Recording]:
    pairs = dict(known) | {law.measurement: law.set_point for law in laws}
    as_seen = {law.measurement for law in laws if law.is_exact}
    found = (recording_of(series, measured, wanted, measured in as_seen) for measured, wanted in pairs.items())
    return [recording for recording in found if recording]


def _in_its_setting(law: Law, series: Series, dataset: Dataset, recordings: Sequence[Recording]) -> Law:
    """A log with no clock is the controller's own, with a row for each scan. A historian's is so only if that shows.

    A law with no integral fits any scan exactly, and so shows nothing.
    """
    if not isinstance(law, PidLaw):
        return law
    stated = (spec := dataset.controllers.get(law.action)) and spec.scan_time
    if stated and dataset.control_period:
        between = stated < 0.9 * dataset.control_period
    else:
        between = bool(dataset.steps_per_hour) and law.scan == 1 and not (law.is_exact and law.integral)
    hidden = [own.timing_doubt for own in recordings if own.measurement == law.measurement]
    return replace(
        law,
        acts_between_rows=between or bool(hidden),
        timing_doubt=max(hidden, default=0.0),
        has_a_master=has_a_master(series, law),
    )


def _moved_states(series: Series, laws: Sequence[Law], dataset: Dataset) -> list[int]:
    """Returns the states beside the loops' own that the loops are not shown to leave alone."""
    own = {column for law in laws for column in (law.measurement, law.set_point) if column is not None}
    others = [c for c in range(series.state.shape[1]) if c not in own and c not in dataset.categories]
    if not laws or dataset.external_is_declared or dataset.memory is None:
        return []
    loops = past_of(np.column_stack([series.state[:, sorted(own)], series.action[:, :MOST_ACTIONS]]))
    return [c for c in others[:MOST_PAIRED_STATES] if not is_a_load(series.state[:, c], loops, series.follows)]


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
