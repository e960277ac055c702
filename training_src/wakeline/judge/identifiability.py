"""Finds whether the log can show what its actions do.

Under feedback an action is a function of earlier measurements, so a fit may return the controller in place of the
plant. Only the part of an action that the measurements and loads do not explain can tell them apart. Set-point moves,
saturation, manual spells, changes of tuning and test signals all make one, and it must be seen to have an effect.
"""

from typing import NamedTuple

import numpy as np

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.judge.feedback import WALD_Z, Feedback, unsteered_feedback
from wakeline.plant.linear import FEWEST_ROWS_PER_INPUT, GROWTH, LONGEST_REACH, Ridge, random_features
from wakeline.plant.log_sample import LogSample
from wakeline.plant.replay import Replay

ROUNDING = 0.002  # Of the variance of an action's moves. A part this small may be only how the log was written.
NEARLY_FIXED = 0.2  # Of the same. A fixed law has about this much from its limits and its set point's steps alone.
MOST_ROWS, MOST_INPUTS, MOST_NEIGHBOURS = 30_000, 250, 10_000  # They bound the tests' time.


class Identification(NamedTuple):
    free: np.ndarray  # For each action, the share of its moves that the measurements and loads do not explain.
    effective: np.ndarray  # For each action, whether that part is seen to move something.
    # Of the measurements' answer to set points and tests, the share that the actions do not account for.
    misread: float
    # For each action: it follows from states that a modelled reward also goes by, so its own cost cannot be told.
    unpriced: np.ndarray
    feedback: Feedback | None

    @property
    def known(self) -> np.ndarray:
        """An action that is moved at will and does nothing is known too."""
        return (self.free > ROUNDING) & (self.effective | (self.free > 0.5)) & ~self.unpriced


def identify(log: LogSample, replay: Replay) -> Identification:
    """Among a wide log's many signals these tests have no power. There, departures and leverage are counted instead."""
    model, states = replay.model, replay.states
    if log.is_wide:
        varies = np.ptp(log.data.action, axis=0) > 0
        return Identification(varies.astype(float), varies, 0.0, np.zeros(len(varies), bool), None)
    rows = np.flatnonzero(log.warm)[-MOST_ROWS:]
    room = min(MOST_INPUTS, len(rows) / FEWEST_ROWS_PER_INPUT / 2) / log.signals.shape[1]
    rates = tap_rates(min(4, log.usual_length // 2), min(LONGEST_REACH, log.usual_length // 2), GROWTH)
    rates = rates[: max(1, int(room))]

    def remembered(signals: np.ndarray) -> np.ndarray:
        return in_differences(along_log(signals, log.follows, rates), signals.shape[1])

    state, action = log.signals[:, :states], log.signals[:, states:]
    set_points = list(log.dataset.control.set_points)
    measured, last_action = np.delete(state, set_points, axis=1), action[log.before] * log.follows[:, None]
    # A curved law explains its actions as fully as a straight one. That matters where the plant is curved too.
    curves = [random_features(measured)] if model.dynamics.networks else []
    past = np.column_stack([remembered(measured), *curves])
    past_with_actions = np.column_stack([past, remembered(last_action)])
    free = _left_over(past_with_actions, action, rows)
    moves = np.minimum((action - last_action)[rows].var(axis=0), action[rows].var(axis=0))
    share = np.where(moves > 1e-12, free[rows].var(axis=0) / (moves + 1e-30), 0)
    if not model.dynamics.reach:
        share *= ~_is_a_function(free[rows], measured[rows], jumps=bool(log.dataset.action_values))

    moved = ~model.external.numpy()
    change = log.changes[:, moved]
    outcomes = np.column_stack([replay.others.numpy()[:, ~log.reward.replayed], log.data.terminal])
    effective, past_with_state = [], np.column_stack([past, state, random_features(state)])
    for own in free.T[:, :, None]:
        odd = random_features(np.column_stack([measured, own])) - random_features(np.column_stack([measured, -own]))
        terms = remembered(own), odd, random_features(np.column_stack([state, own]))
        tests = [(past, terms[0], change), (past, terms[1], change)]
        tests += [(past_with_state, term, outcomes) for term in terms[::2]]
        effective.append(any(_explained(*(part[rows] for part in test))[0].max(initial=0) > WALD_Z for test in tests))

    misread = 0.0
    if set_points or log.test is not None:
        # A set point and a test signal are both instruments: they reach the plant through the actions alone.
        wanted = remembered(state[:, set_points])[:, len(set_points) :] if set_points else state[:, :0]
        if log.test is not None:
            wanted = np.column_stack([wanted, remembered(log.test / log.units[1][states:])])
        unlogged = _left_over(np.column_stack([past_with_actions, state, wanted]), action, rows)
        # An action that follows from the log's own columns cannot be answering anything that was not logged.
        if (unlogged[rows].var(axis=0) > 10 * ROUNDING * moves).any():
            given = np.column_stack([past, remembered(action), random_features(np.column_stack([measured, action]))])
            clear, missed = _explained(given[rows], wanted[rows], change[rows])
            answered = _explained(past[rows], wanted[rows], change[rows])[1]
            misread = float(np.max((clear > WALD_Z) * missed / np.maximum(answered, missed + 1e-30), initial=0))
    paid_for = state[:, model.outcomes.weights[0, :states, :-1].any(1).numpy()] if model.outcomes else state[:, :0]
    unpriced = np.array([_follows_from(own[rows], paid_for[rows]) for own in action.T])
    # A network finds stand-ins for the reward's real cause, and only another way of acting would show them up.
    if replay.family == Replay.family and model.outcomes and model.outcomes.networks and paid_for.shape[1]:
        unpriced |= (share < NEARLY_FIXED) & (log.reward.text is None)
    # An unlogged load that lasts would have given the model a memory.
    feedback = unsteered_feedback(log, moved) if model.dynamics.reach and log.test is None else None
    return Identification(share, np.array(effective), misread, unpriced, feedback)


def _follows_from(action: np.ndarray, inputs: np.ndarray) -> bool:
    """Says whether the action follows from the inputs in proportion, wherever it is off its limits."""
    rows = np.flatnonzero((action > action.min()) & (action < action.max()))
    if not inputs.shape[1] or len(rows) < FEWEST_ROWS_PER_INPUT * (inputs.shape[1] + 4) or not np.ptp(action[rows]):
        return False
    return bool(_left_over(inputs, action[:, None], rows)[rows].var() < ROUNDING * action[rows].var())


def _is_a_function(values: np.ndarray, of: np.ndarray, jumps: bool) -> np.ndarray:
    """Says for each column whether it is all but the same wherever the early and the late log meet the same state.

    That finds a fixed rule of any shape, such as a table. Where it `jumps`, some neighbours lie on either side.
    """
    (early, late), (known, asked) = (np.array_split(part[-MOST_NEIGHBOURS:], 2) for part in (values, of))
    if not of.shape[1] or len(late) < 100:
        return np.zeros(values.shape[1], bool)
    from scipy.spatial import KDTree  # Slow to import, and few logs get this far.

    # The tree cannot split a run of zeros while denormal numbers are flushed, and then overflows the stack.
    distance, nearest = KDTree(known + 1e-9 * np.random.default_rng(0).random(known.shape)).query(asked)
    close = distance <= np.quantile(distance, 1 / 3)
    return np.square(late - early[nearest])[close].mean(axis=0) < (0.3 if jumps else 0.05) * late[close].var(axis=0)


def _left_over(inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns a ridge fit's residuals for every row, and zero in those that were not fitted."""
    ridge, left = Ridge(inputs[rows], targets[rows]), np.zeros_like(targets)
    left[rows] = targets[rows] - inputs[rows] @ ridge.weights - ridge.offset(ridge.weights)
    return left


def _explained(known: np.ndarray, added: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each target by how many standard errors the `added` inputs explain more than chance, and how much
    more.
    """
    columns = np.column_stack([known, added, targets])
    columns = columns - columns.mean(axis=0)
    products, first, inputs = columns.T @ columns, known.shape[1], known.shape[1] + added.shape[1]

    def fit(count: int) -> tuple[np.ndarray, int]:
        scale = np.sqrt(products.diagonal()[:count]) + 1e-9
        values, vectors = np.linalg.eigh(products[:count, :count] / scale / scale[:, None])
        real = values > 1e-8
        along = vectors[:, real].T @ (products[:count, inputs:] / scale[:, None])
        return products.diagonal()[inputs:] - (along**2 / values[real, None]).sum(axis=0), int(real.sum())

    (before, fewer), (after, rank) = fit(first), fit(inputs)
    noise = np.maximum(after, 1e-9 * products.diagonal()[inputs:] + 1e-30) / max(1, len(columns) - rank)
    beyond_chance = before - after - (rank - fewer) * noise
    return beyond_chance / noise / np.sqrt(2 * max(1, rank - fewer)), beyond_chance.clip(min=0)
