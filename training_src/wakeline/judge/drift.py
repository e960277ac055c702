"""Finds whether fresh logs still come from the plant that a run modelled.

A change of gain, of dead time or in a valve is each a change in what reaches the plant. So the logged actions are
altered in each of those ways, and the model is asked which of them explains the fresh rows best.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from wakeline.compute.delay_line import along_log, in_differences, tap_rates
from wakeline.control.stiction import behind_a_sticking_valve
from wakeline.judge.evidence import Evidence
from wakeline.judge.statistics import group_means, mean_interval
from wakeline.plant.log_sample import LogSample, positions_in_runs
from wakeline.plant.stored import Reference, StoredPlant
from wakeline_core.errors import quoted

FEWEST_ROWS, MOST_ROWS = 300, 20_000  # Fewer show no change, and more only take longer.
# Likelihood-ratio tests, as twice the log: against the plant as it was at the level 0.001, and against what the
# model's own error can account for at 0.08.
LIKELIHOOD_RATIO, BEYOND_ERROR = 11.0, 3.0
# What is tried, and how much of it a model's own error can account for.
GAINS, SAME_GAIN = (0.1, 0.3, 0.5, 0.62, 0.72, 0.8, 0.9, 1.11, 1.25, 1.4, 1.65, 2.0, 3.0), 0.12
DELAYS, SAME_DELAY = (-8, -5, -3, -2, -1, 1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50), 1  # Steps.
BANDS, SAME_BAND = (0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 1.6), 0.1  # In deviations of the action.
ONSETS = (0.0, 0.3, 0.55, 0.75, 0.9)  # Shares of the log.
MATERIAL = 0.002  # Of the residuals' variance. In a long log, any model's own error would be clear.
NOISIER, MOST_OUTSIDE = 1.5, 0.1  # A ratio of deviations, and a share of the rows, beyond what weather does.

Kind = Literal["gain", "dead_time", "sticking_valve", "stuck_sensor", "noisy_sensor", "unexplained", "operating_region"]


class Change(NamedTuple):
    kind: Kind
    column: str
    row: int  # The first, about.
    size: float | None
    what: str


@dataclass(frozen=True)
class FreshLog:
    """Holds rows in the order that they happened, in the stored model's units."""

    plant: StoredPlant
    signals: np.ndarray
    changes: np.ndarray
    follows: np.ndarray

    @cached_property
    def moved(self) -> np.ndarray:
        return np.flatnonzero(~self.plant.model.external.numpy())

    @cached_property
    def warm(self) -> np.ndarray:
        run = np.cumsum(~self.follows) - 1
        position, length = positions_in_runs(self.follows), np.bincount(run)[run]
        return position >= np.minimum(self.plant.reference.reach / 2, length / 8)

    def missed(self, action: int = 0, altered: Callable[[np.ndarray], np.ndarray] = lambda own: own) -> np.ndarray:
        signals, column = self.signals.copy(), self.changes.shape[1] + action
        signals[:, column] = altered(signals[:, column])
        return (self.changes - self.plant.changes(signals, self.follows))[:, self.moved]

    def residuals(self, missed: np.ndarray, start: int = 0) -> np.ndarray:
        """Returns what its own past does not foretell either, by a fit to the rows from `start`. Loads are free to
        change.
        """
        left, rows = np.zeros_like(missed), start + np.flatnonzero(self.warm[start:])
        rates = tap_rates(3, 60, 1.8)[: 1 + len(rows) // 25]
        for output, own in enumerate(missed.T):
            past = in_differences(along_log((np.roll(own, 1) * self.follows)[:, None], self.follows, rates), 1)
            past = np.column_stack([past, np.ones(len(own))])
            weights = np.linalg.lstsq(past[rows].T @ past[rows], past[rows].T @ own[rows], rcond=1e-10)[0]
            left[:, output] = (own - past @ weights) * self.warm
        return left


def stored_plant(evidence: Evidence, is_sound: bool) -> StoredPlant:
    log, envelope = evidence.log_sample, evidence.simulation.envelope
    model, states = (evidence.rival or evidence.simulation).replay.model, log.state.shape[1]
    edge = (envelope.trusted + 0.5 / envelope.fading.clamp(min=1e-9))[:, :states].numpy()
    span = np.ptp(log.signals[:, :states], axis=0)
    farthest = np.array([-log.signals[:, :states].min(axis=0), log.signals[:, :states].max(axis=0)])
    edge = np.where(model.external.numpy(), farthest + np.where(span > 0, span / 2, 0.1), edge)
    blocks = group_means(log.data.reward[log.today], np.arange(log.today.sum()) * 20 // log.today.sum())
    reference = Reference(
        states=log.dataset.state_names[:states],
        actions=log.dataset.action_names,
        period=log.dataset.control_period,
        units=(log.units[0].tolist(), log.units[1].tolist()),
        trusted=((-edge[0]).tolist(), edge[1].tolist()),
        longest_rest=[_longest_rest(own, log.follows)[1] for own in log.state.T],
        residual=[],
        is_sound=is_sound,
        steps_per_episode=log.steps_per_episode,
        reward_doubt=mean_interval(blocks).high - blocks.mean() if len(blocks) > 1 else 0,
        reach=model.dynamics.reach,
        takes_indicators=model.takes_indicators,
    )
    fresh = _own(StoredPlant(reference, model), log)
    reference.residual = fresh.residuals(fresh.missed())[fresh.warm].std(axis=0).tolist()
    return fresh.plant


def _own(plant: StoredPlant, log: LogSample) -> FreshLog:
    rows = slice(MOST_ROWS)
    return FreshLog(plant, log.signals[rows], log.changes[rows], log.follows[rows])


def changes_in(fresh: FreshLog) -> tuple[list[Change], bool]:
    """Returns the changes, and whether half of each gain would have shown, had it been lost."""
    if stuck := list(_stuck_sensors(fresh)):
        return stuck, True
    found, telling = list(_new_regions(fresh)), True
    for action in (
        range(len(fresh.plant.reference.actions)) if fresh.plant.reference.is_sound and len(fresh.moved) else ()
    ):
        change, tells = _altered_action(fresh, action)
        found, telling = found + [change] * bool(change), telling and tells  # type: ignore[list-item]
    noisy = list(_noisier(fresh))
    return found + [change for change in noisy if not found or change.kind == "noisy_sensor"], telling


def _longest_rest(values: np.ndarray, follows: np.ndarray) -> tuple[int, int]:
    """Returns the first row and the length of the longest spell in which the values stand still."""
    spell = np.cumsum((np.diff(values, prepend=np.nan) != 0) | ~follows)
    longest = np.bincount(spell).argmax()
    return int(np.searchsorted(spell, longest)), int(np.sum(spell == longest))


def _stuck_sensors(fresh: FreshLog) -> Iterator[Change]:
    reference = fresh.plant.reference
    for column, (name, usual) in enumerate(zip(reference.states, reference.longest_rest, strict=True)):
        row, length = _longest_rest(fresh.signals[:, column], fresh.follows)
        if (column in fresh.moved or usual < 10) and length > max(25, 4 * usual):
            what = f"{quoted(name)} stands still for {length:,} rows, and never did for over {usual:,}: a stuck sensor"
            yield Change("stuck_sensor", name, row, length, what)


def _new_regions(fresh: FreshLog) -> Iterator[Change]:
    reference = fresh.plant.reference
    state = fresh.signals[:, : len(reference.states)]
    for name, outside in zip(
        reference.states, ((state < reference.trusted[0]) | (state > reference.trusted[1])).T, strict=True
    ):
        if outside.mean() > MOST_OUTSIDE:
            what = f"{quoted(name)} is well beyond its logged range in {outside.mean():.0%} of the rows"
            yield Change("operating_region", name, _onset(outside - outside.mean() / 2), float(outside.mean()), what)


def _onset(evidence: np.ndarray) -> int:
    """Returns the row from which on the sum is highest."""
    return int(np.cumsum(evidence[::-1])[::-1].argmax())


def _noisier(fresh: FreshLog) -> Iterator[Change]:
    residuals, reference = fresh.residuals(fresh.missed()), fresh.plant.reference
    for state, left, usual in zip(fresh.moved, residuals.T, reference.residual, strict=True):
        squares, name = np.square(left / max(usual, 1e-3)).clip(max=100), reference.states[state]
        row = _onset((squares - NOISIER**2 / 1.3) * fresh.warm)
        rows = row + np.flatnonzero(fresh.warm[row:])
        # The median, so that one upset is no alarm.
        if len(rows) >= FEWEST_ROWS / 2 and (ratio := float(np.median(squares[rows]) / 0.455) ** 0.5) > NOISIER:
            rises = fresh.changes[:, state]  # A reading's noise comes back in the next change, and a load does not.
            flickers = np.corrcoef(rises[rows[1:]], rises[rows[:-1]])[0, 1] < -0.25
            what = f"is {ratio:.1f} times as noisy" if flickers else f"strays {ratio:.1f} times as far from the model"
            yield Change("noisy_sensor" if flickers else "unexplained", name, row, ratio, f"{quoted(name)} {what}")


def _altered_action(fresh: FreshLog, action: int) -> tuple[Change | None, bool]:
    reference, run, rows = fresh.plant.reference, np.cumsum(~fresh.follows), np.arange(len(fresh.follows))

    def delayed(values: np.ndarray, steps: int) -> np.ndarray:
        return values[(rows - steps).clip(np.searchsorted(run, run), np.searchsorted(run, run, "right") - 1)]

    ways: dict[tuple[Kind, float], Callable] = {("gain", 1.0): lambda own: own}
    ways |= {("gain", gain): lambda own, gain=gain: own.mean() + gain * (own - own.mean()) for gain in GAINS}
    # An action that came before its cause would be the controller's answer, not the plant's.
    shortest = -_dead_time(fresh, action)
    ways |= {("dead_time", d): lambda own, d=d: delayed(own, d) for d in DELAYS if d >= shortest}
    if len(np.unique(fresh.signals[:, fresh.changes.shape[1] + action])) > 10:
        for slips in (0.0, 1.0):
            ways |= {
                ("sticking_valve", b + slips / 1e3): lambda own, b=b, s=slips: behind_a_sticking_valve(own, b, s)
                for b in BANDS
            }
    missed = {way: fresh.missed(action, altered) for way, altered in ways.items()}
    same = [(kind, size) for kind, size in ways if abs(size - (kind == "gain")) <= _tolerance(kind, reference)]

    best, usual = (LIKELIHOOD_RATIO, None, 0), np.maximum(reference.residual, 1e-3)
    for start in (int(share * len(rows)) for share in ONSETS if (1 - share) * len(rows) >= FEWEST_ROWS or not share):
        count = fresh.warm[start:].sum()
        squares = {
            way: np.square(fresh.residuals(own, start)[start:]).sum(axis=0) / count for way, own in missed.items()
        }
        losses = {way: count * np.log(own + (usual / 4) ** 2).sum() for way, own in squares.items()}
        way = min(losses, key=losses.__getitem__)
        lead = losses[same[0]] - losses[way] - LIKELIHOOD_RATIO * bool(start)  # Each further try could be lucky.
        if lead > best[0] and min(losses[own] for own in same) - losses[way] > max(BEYOND_ERROR, MATERIAL * count):
            best = lead, way, start  # type: ignore[assignment]
        if not start:
            tells = (
                max(losses["gain", 0.5], losses["gain", 1.4]) - losses[way] > LIKELIHOOD_RATIO / 2
                or np.ptp(list(losses.values())) < 1
            )
    if not best[1]:
        return None, bool(tells)
    (kind, size), name = best[1], reference.actions[action]
    before, after = (np.square(fresh.residuals(missed[way], best[2]) / usual).sum(axis=1) for way in (same[0], best[1]))
    size *= reference.units[1][fresh.changes.shape[1] + action] if kind == "sticking_valve" else 1
    way_off = "longer" if size > 0 else "shorter"
    what = {
        "gain": f"The gain from {quoted(name)} is about {size:.2g} times what it was",
        "dead_time": f"The dead time from {quoted(name)} is about {abs(size):g} steps {way_off}",
        "sticking_valve": f"{quoted(name)} sticks, and follows only a move of about {size:.2g} or more",
    }[kind]
    return Change(kind, name, _onset(before - after), size, what), True


def _tolerance(kind: Kind, reference: Reference) -> float:
    return {"gain": SAME_GAIN, "dead_time": max(SAME_DELAY, reference.reach / 100)}.get(kind, SAME_BAND + 0.01)


def _dead_time(fresh: FreshLog, action: int) -> int:
    """Returns the action's dead time in the model, in steps."""
    signals = np.zeros((2, 2 * max(DELAYS), fresh.signals.shape[1]))
    signals[1, 1:, fresh.changes.shape[1] + action] = 0.5
    rest, step = (fresh.plant.changes(own, np.arange(len(own)) > 0) for own in signals)
    answer = np.abs(step - rest).max(axis=1)[1:]
    return int(np.argmax(answer > 0.1 * answer.max()))
