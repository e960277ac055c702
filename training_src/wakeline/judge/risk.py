"""Works out the gain where it may differ from the mean: on bad days, in each category and in each operating region."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from wakeline.judge.baseline import baseline
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import SHARED_ERROR_SHARE, SPREAD_FACTOR, Assessment
from wakeline.judge.statistics import t_quantile
from wakeline.plant.constraints import WORST_SHARE
from wakeline_core.errors import quoted
from wakeline_core.result import Interval, Part

FEWEST_DAYS, FEWEST_STEPS, MOST_STATES = 5, 50, 4  # For a part to have an interval; and to fit a page.

_Situation = tuple[Literal["worst_tenth", "bad_days", "category", "region"], str, np.ndarray]


def parts_of_the_gain(evidence: Evidence, assessment: Assessment) -> list[Part]:
    log, scenarios, trace = evidence.log_sample, evidence.simulation.scenarios, assessment.trace
    rows, counts = scenarios.rows.numpy(), scenarios.counts.numpy() > 0
    before = baseline(evidence).rewards.swapaxes(0, 1)[:, counts]
    logged, gains = before[0], (trace.reward * trace.running).numpy().swapaxes(0, 1)[:, counts] - before
    unit, rows, parts = evidence.unit[counts], rows[counts], []
    per_episode = len(rows) * scenarios.per_episode
    for kind, name, among in [*_tenths(evidence, rows, unit, logged, gains), *_conditions(evidence, rows, unit)]:
        if among.sum() >= min(FEWEST_STEPS, len(rows) / 20):
            gain = _gain(per_episode * gains[:, among], unit[among], log.resolution, chosen=kind == "worst_tenth")
            parts.append(Part(kind=kind, name=name, share=float(among.mean()), gain=gain))
    return parts


def _tenths(
    evidence: Evidence, rows: np.ndarray, unit: np.ndarray, logged: np.ndarray, gains: np.ndarray
) -> Iterator[_Situation]:
    log, hourly = evidence.log_sample, evidence.log.dataset.steps_per_hour
    noun = "episodes" if len(rows) / (unit.max() + 1) > 0.7 * log.steps_per_episode else "stretches"
    if hourly and min(len(rows) / FEWEST_DAYS, log.steps_per_episode / 2) >= 24 * hourly:
        noun, unit = "days", np.unique(rows // max(1, round(24 * hourly)), return_inverse=True)[1]
    count, steps = math.ceil(WORST_SHARE * (unit.max() + 1)), np.bincount(unit).clip(min=1)
    by_gain, by_log = (np.argsort(np.bincount(unit, own) / steps)[:count] for own in (np.median(gains, axis=0), logged))
    yield "worst_tenth", f"in the tenth of the {noun} where it gains least", np.isin(unit, by_gain)
    yield "bad_days", f"in the tenth of the {noun} that went worst in the log", np.isin(unit, by_log)


def _conditions(evidence: Evidence, rows: np.ndarray, unit: np.ndarray) -> Iterator[_Situation]:
    """Yields the situations, by what the policy does not move. Where the log's own state was good by chance, any policy
    would look worse.
    """
    dataset, state = evidence.log.dataset, evidence.log_sample.state[rows]
    for column, names in dataset.categories.items():
        for place, name in enumerate(names):
            yield (
                "category",
                f"where {quoted(dataset.state_names[column])} is {quoted(name)}",
                state[:, column] == place,
            )
    external = evidence.simulation.replay.model.external.numpy()
    varying = [c for c in np.flatnonzero(np.ptp(state, axis=0)).tolist() if c not in dataset.categories]
    for column in ([c for c in varying if external[c]] or varying)[:MOST_STATES]:
        values, name = state[:, column], quoted(dataset.state_names[column])
        if not external[column]:
            values, name = (np.bincount(unit, values) / np.bincount(unit).clip(min=1))[unit], f"{name}, on average,"
        third = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
        for among in (third == place for place in np.unique(third)):
            low, high = (f"{end:.4g}" for end in (values[among].min(), values[among].max()))
            yield "region", f"where {name} is {low if low == high else f'from {low} to {high}'}", among


def _gain(gains: np.ndarray, unit: np.ndarray, resolution: float, chosen: bool) -> Interval:
    """Returns the interval of a mean gain, from [members, steps]. Parts that were `chosen` for their gains are no
    sample, so only the model is in doubt.
    """
    by_member = gains.mean(axis=1, dtype=float)
    estimate, place = float(np.median(by_member)), np.unique(unit, return_inverse=True)[1]
    left, count = np.bincount(place, np.median(gains, axis=0) - estimate), place.max() + 1
    sampling = (
        t_quantile(count - 1) * np.sqrt(left @ left * count / (count - 1)) / len(unit) if count > 1 else abs(estimate)
    )
    doubts = [sampling * (not chosen), SPREAD_FACTOR * by_member.std(), SHARED_ERROR_SHARE * abs(estimate) + resolution]
    half = float(np.linalg.norm(doubts))
    return Interval(estimate=estimate, low=estimate - half, high=estimate + half)
