"""Recovers a PID law by regression of the action on the law's terms, in rows where it is off its limits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from wakeline.compute.lag import first_order_lag
from wakeline.control.laws import ROUGH, PidLaw, Series
from wakeline.control.pairing import MOST_PAIRED_STATES, Pair
from wakeline.control.recording import resolution_of, update_period
from wakeline.control.sampling import is_coarse

FEWEST_ROWS = 30  # In which the action moves: about five for each term.
MOST_FEED_FORWARDS = 3  # With more, it is a general linear policy and no PID.
LONGEST_FILTER = 30  # Steps. A longer one cannot be told from the integral.
RESTING_ROWS = 20  # A controller in automatic seldom leaves its output alone for so long.
OLDEST_READING = 2  # In rows.
F_TO_ENTER = 36  # An F test of one term at six standard errors, since many are tried on errors that have a past.
NEGLIGIBLE = 1e-4  # Of the moves' variance.
SUMMED_SHARE = 0.05  # Of the action's deviation. An integral that adds up to less is a trace of the fit.
SLOWEST_INTEGRAL = 0.005  # Repeats a scan, for a law too rough to show its own.
_PAIRS_WITH_LOADS = 10  # The best pairs that are also fitted with every load, which is slow.
_SEGMENT_ROWS = 500  # An offset that drifts is taken up this often.

Terms = dict[str | int, np.ndarray]  # What each coefficient multiplies. A number is a state fed forward.


class _Fit(NamedTuple):
    weights: dict[str | int, float]
    noise: float  # The variance that is left, outliers aside.
    kept: np.ndarray  # The rows that are no outliers.
    missed: np.ndarray  # The size of each row's error.


@dataclass(frozen=True)
class _Regression:
    """Holds three ways to fit one law, by what else is in the action.

    `moves` suits an operator's lasting offsets. `levels` suits noise or a test signal that is added after the law, and
    so does `static`, which is the surer where the law has no memory.
    """

    series: Series
    values: np.ndarray
    usable: np.ndarray
    form: Literal["moves", "levels", "static"]

    @cached_property
    def move(self) -> np.ndarray:
        return self.series.changes(self.values)

    @cached_property
    def floor(self) -> float:
        """Misfits below this are all alike."""
        return NEGLIGIBLE * float(np.mean(self.move[self.usable] ** 2))

    def term(self, values: np.ndarray) -> np.ndarray:
        """Returns the regressor for an action that is in proportion to these."""
        return values if self.form == "static" else self.series.changes(values)

    def terms(self, pair: Pair, measurement_filter: float = 0, derivative_filter: float = 0) -> Terms:
        changes, measured = self.series.changes, self.series.state[:, pair[0]]
        wanted = np.full(len(measured), measured.mean()) if pair[1] is None else self.series.state[:, pair[1]]
        if self.form == "static":
            error: Terms = {"proportional": wanted - measured}
            return error if pair[1] is None else {**error, "weight": wanted}
        rise, step = smoothed(changes(measured), measurement_filter), changes(wanted)
        terms: Terms = {
            "proportional": step - rise,
            "integral": wanted - measured + measurement_filter * rise,
            "derivative": -changes(smoothed(rise, derivative_filter)),
        }
        if pair[1] is None:
            return terms | {"offset": np.ones(len(measured))}
        return terms | {"weight": step, "kick": changes(smoothed(step, derivative_filter))}

    def loads(self, pair: Pair) -> Terms:
        columns = range(min(self.series.state.shape[1], MOST_PAIRED_STATES))
        return {column: self.term(self.series.state[:, column]) for column in columns if column not in pair}

    @cached_property
    def _segments(self) -> tuple[np.ndarray, np.ndarray]:
        segment = np.cumsum(~self.usable | (np.arange(len(self.values)) % _SEGMENT_ROWS == 0))
        return segment, np.bincount(segment)[segment]

    def _as_fitted(self, term: np.ndarray) -> np.ndarray:
        if self.form != "levels":
            return term[self.usable] - term[self.usable].mean() * (self.form == "static")
        (segment, counts), level = self._segments, np.cumsum(term * self.usable)
        centred = level - np.bincount(segment, level)[segment] / counts
        return (centred * np.sqrt(counts / np.maximum(counts - 1, 1)))[counts > 1]

    def fit(self, terms: Terms, kept: np.ndarray | None = None, rounds: int = 0) -> _Fit:
        """With `rounds`, rows that lie far off, such as an operator's moves, are left out in turn."""
        target = self._as_fitted(self.term(self.values))
        # Once outliers are left out, the rest are no longer centred.
        offset = np.full(len(target), float(self.form == "static"))
        design = np.column_stack([*map(self._as_fitted, terms.values()), offset])
        scale, kept = np.abs(design).max(axis=0) + 1e-30, np.ones(len(target), bool) if kept is None else kept
        design = design / scale
        for left in range(rounds, -1, -1):
            rows = design[kept]
            weights = np.linalg.solve(rows.T @ rows + 1e-9 * np.eye(len(scale)), rows.T @ target[kept])
            missed = np.abs(target - design @ weights)
            if left:  # The rare large moves, which a set point's steps make, may be missed in proportion.
                kept = missed <= 4 * np.median(missed[target != 0]) + 0.05 * np.abs(target) * (self.form == "moves")
        return _Fit(dict(zip(terms, weights / scale, strict=False)), float(np.mean(missed[kept] ** 2)), kept, missed)

    def helps(self, fuller: _Fit, plainer: _Fit) -> bool:
        by_chance = F_TO_ENTER * fuller.noise / np.count_nonzero(fuller.kept)
        # A level's errors are not independent, and a trace of a term is no reason to report it.
        least = max(by_chance, 0.02 * fuller.noise * (self.form != "moves"), self.floor)
        return plainer.noise - fuller.noise > least


def recover_pid(
    series: Series, action: int, limits: tuple[float, float], pairs: Sequence[Pair], known: Collection[Pair]
) -> PidLaw | None:
    """`known` are the pairs that the reward compares."""
    scan, laws = update_period(series.changes(series.action[:, action])), []

    def at(age: int) -> PidLaw | None:
        backs = range(min(age, 0), max(age, 0) + 1)
        follows = np.logical_and.reduce([np.roll(series.follows, back) for back in backs])
        older = Series(np.roll(series.state, age, axis=0), series.action, follows)
        return _at_one_age(_at_each_scan(older, action, scan), action, scan, limits, pairs, known)

    for age in range(OLDEST_READING + 1):  # A derivative against the gain is the mark of an older reading than logged.
        if law := at(age):
            laws.append(law)
        if not law or law.derivative * law.proportional >= 0:
            break
    law = min(laws, key=lambda law: law.unexplained, default=None)
    if law and law.set_point_weight < -0.1:  # A kick the wrong way is the mark of an action that is logged a row early.
        law = min(law, at(-1) or law, key=lambda law: law.unexplained)
    return replace(law, derivative=0.0) if law and law.derivative * law.proportional < 0 else law


def _at_one_age(
    series: Series, action: int, scan: int, limits: tuple[float, float], pairs: Sequence[Pair], known: Collection[Pair]
) -> PidLaw | None:
    values = series.action[:, action]
    usable, move = _free_rows(series, values, limits), series.changes(values)
    if np.count_nonzero(move[usable]) < FEWEST_ROWS or not pairs:
        return None
    regressions = [_Regression(series, values, usable, form) for form in ("static", "moves", "levels")]
    pair = _best_pair(regressions, pairs, known)
    law = _law(series, action, pair, regressions)
    if law and pair[1] is not None and pair not in known:
        # A load that is fed forward looks much the same, but it wanders, or its gain is another. And a set point is
        # replayed from the log, so a state that moves all the time is taken for one only on an exact fit.
        steps = np.mean(series.changes(series.state[:, pair[1]]) != 0) < 0.05
        other_gain = not law.integral and abs(law.set_point_weight - 1) > (0.5 if steps else 0.1)
        if other_gain or not (steps or law.unexplained < 0.02):
            law = _law(series, action, (pair[0], None), regressions)
    return law and replace(
        law,
        scan=scan,
        integral=law.integral / scan,
        derivative=law.derivative * scan,
        measurement_filter=law.measurement_filter * scan,
        derivative_filter=law.derivative_filter * scan,
    )


def _best_pair(regressions: Sequence[_Regression], pairs: Sequence[Pair], known: Collection[Pair]) -> Pair:
    """A load that is fed forward may move the action more than the error does. So the pair must fit as well as any with
    all the loads beside it, and of those that do, it is the one that explains most alone.
    """
    moves = regressions[1]

    def misfit(regression: _Regression, pair: Pair, fed: bool) -> float:
        noise = regression.fit(regression.terms(pair) | (regression.loads(pair) if fed else {})).noise + moves.floor
        return noise * (0.9 if pair in known else 1 if pair[1] is None else 0.99)

    def is_answered(pair: Pair) -> bool:
        terms = moves.terms(pair) | moves.loads(pair)
        return moves.helps(moves.fit(terms), moves.fit(_unmeasured(terms)))

    ranked = sorted(pairs, key=lambda pair: misfit(moves, pair, False))[:_PAIRS_WITH_LOADS]
    shortlist = dict.fromkeys([*ranked[:3], *known, min(ranked, key=lambda pair: misfit(moves, pair, True))])
    with_loads = {pair: min(misfit(regression, pair, True) for regression in regressions) for pair in shortlist}
    tied = [pair for pair, noise in with_loads.items() if noise <= 1.25 * min(with_loads.values())]
    tied = [pair for pair in tied if pair in known and is_answered(pair)] or tied
    return min(tied, key=lambda pair: min(misfit(regression, pair, False) for regression in regressions))


def _unmeasured(terms: Terms) -> Terms:
    """Returns the terms that need no measurement."""
    return {name: term for name, term in terms.items() if name not in ("proportional", "integral", "derivative")}


def _free_rows(series: Series, values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Marks the rows where neither the action nor the one before it is at a limit, or resting as in manual."""
    low, high = ends_reached(values, limits)
    inside = (values > low) & (values < high)
    free = inside & ~long_rests(series, values, inside)
    return series.follows & free & np.roll(free, 1)


def ends_reached(values: np.ndarray, limits: tuple[float, float] | np.ndarray) -> tuple[float, float]:
    """The controller's own clamp may lie within the job's limits."""
    return max(limits[0], values.min()), min(limits[1], values.max())


def long_rests(series: Series, values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A rounded or compressed action rests in automatic too, so a rest must be long beside its usual ones."""
    moved = series.changes(values) != 0
    spell = np.cumsum(moved)
    usual = inside.sum() / max(1, (moved & inside).sum())
    return inside & (np.bincount(spell)[spell] >= max(RESTING_ROWS, 10 * usual))


def _at_each_scan(series: Series, action: int, scan: int) -> Series:
    every = np.arange(len(series.follows))
    moved = np.maximum.accumulate(np.where(series.changes(series.action[:, action]) != 0, every, 0))
    rows = every[(every - moved) % scan == 0]
    run = np.cumsum(~series.follows)[rows]
    follows = (np.diff(rows, prepend=-scan - 1) == scan) & (np.diff(run, prepend=-1) == 0)
    return Series(series.state[rows], series.action[rows], follows)


def smoothed(values: np.ndarray, time_constant: float) -> np.ndarray:
    return first_order_lag(values, 1 / (1 + time_constant))


def _law(series: Series, action: int, pair: Pair, regressions: Sequence[_Regression]) -> PidLaw | None:
    fits = [regression.fit(regression.terms(pair) | regression.loads(pair), rounds=12) for regression in regressions]
    # Short segments flatter a fit of levels, so a memory has to explain clearly more. And rows in which nothing moves
    # flatter a fit of moves, though compression has put the action's moves and the measurement's in different rows.
    is_held = is_coarse(series.state[:, pair[0]]) and is_coarse(series.action[:, action])
    handicap = {"static": 1, "moves": 6 if is_held else 1, "levels": 1}
    levels, unsummed = fits[2], regressions[2].terms(pair) | regressions[2].loads(pair)
    rate = levels.weights["integral"] / (levels.weights["proportional"] or np.inf)
    del unsummed["integral"]
    sums_errors = rate > 0 and levels.noise < (1 - SUMMED_SHARE) * regressions[2].fit(unsummed, levels.kept).noise
    # Once a loop has settled, its integral follows from the states. So of two exact fits, the one of more rows wins.
    regression, whole = min(
        zip(regressions, fits, strict=True),
        key=lambda both: (
            (both[1].noise * handicap[both[0].form] + both[0].floor / both[1].kept.mean() ** 2)
            * (0.8 if both[0].form == "static" and not sums_errors else 1)
        ),
    )
    terms, loads = regression.terms(pair), regression.loads(pair)

    def fitted(terms: Terms) -> _Fit:
        return regression.fit(terms, whole.kept)

    fed: Terms = {}
    while len(fed) < min(MOST_FEED_FORWARDS, len(loads)):
        best = min((c for c in loads if c not in fed), key=lambda c: fitted(terms | fed | {c: loads[c]}).noise)
        if not regression.helps(fitted(terms | fed | {best: loads[best]}), fitted(terms | fed)):
            break
        fed[best] = loads[best]

    filters: dict[str, float] = {}
    for name in ("measurement_filter", "derivative_filter") if regression.form != "static" else ():
        from scipy.optimize import minimize_scalar  # Slow to import, and only a PID needs it.

        found = minimize_scalar(
            lambda log, name=name: fitted(regression.terms(pair, **{name: np.expm1(log)}) | fed).noise,
            bounds=(0, np.log1p(LONGEST_FILTER)),
            options={"xatol": 0.01},
        )
        trial = {name: float(np.expm1(found.x))}
        filtered, plain = fitted(regression.terms(pair, **trial) | fed), fitted(terms | fed)
        # A filter that leaves most of the misfit is only fitting what the law does not explain.
        if regression.helps(filtered, plain) and filtered.noise < plain.noise / 2:
            filters, terms = trial, regression.terms(pair, **trial)

    terms |= fed
    whole = regression.fit(terms, rounds=12)
    for names in (["kick"], ["derivative", "kick"], ["weight"], ["integral", "offset"]):
        fewer = {name: term for name, term in terms.items() if name not in names}
        fuller, plainer = fitted(terms), fitted(fewer)
        if not (
            regression.helps(fuller, plainer)
            or ("integral" in names and _may_integrate(regression, terms, fuller, plainer))
        ):
            terms = fewer
    fit = fitted(terms)
    if not _is_feedback(pair, regression, terms, fit):
        return None

    weight = dict.fromkeys(("integral", "derivative", "weight", "kick", "offset"), 0.0) | fit.weights
    gain, integral, derivative = weight["proportional"], weight["integral"], weight["derivative"]
    middle = series.state[:, pair[0]].mean() + (weight["offset"] / integral if integral else 0)
    unexplained = fit.noise / np.mean(regression.move[regression.usable] ** 2)
    is_exact = _is_exact(regression, fit, pair, abs(gain) + 2 * abs(derivative))
    # An operator's own moves can hide an integral or turn its sign, and a copy without one would not hold the plant.
    if (
        unexplained > ROUGH
        and not is_exact
        and regression.form == "moves"
        and gain * integral <= 0
        and pair[1] is not None
    ):
        integral = gain * max(rate, SLOWEST_INTEGRAL)
    law = PidLaw(
        action=action,
        measurement=pair[0],
        set_point=pair[1],
        target=float(middle) if pair[1] is None else 0.0,
        proportional=gain,
        integral=integral,
        derivative=derivative,
        set_point_weight=1 + weight["weight"] / gain,
        derivative_weight=weight["kick"] / derivative if derivative else 0.0,
        feed_forward={column: value for column, value in weight.items() if isinstance(column, int)},
        unexplained=unexplained,
        is_exact=is_exact,
        **filters,  # type: ignore[arg-type]
    )
    rest = series.action[:, action] - static_terms(law, series.state)
    return replace(law, bias=float(np.median(rest[regression.usable])))


def _may_integrate(regression: _Regression, terms: Terms, fuller: _Fit, plainer: _Fit) -> bool:
    """A long integral time hardly shows in the moves, yet it holds the set point.

    An integral stays if it is clear, and adds up to a part of the action.
    """
    integral, values = fuller.weights.get("integral", 0.0), regression.values[regression.usable]
    if integral * fuller.weights["proportional"] <= 0:
        return False
    steps = integral * terms["integral"] + fuller.weights.get("offset", 0.0)
    is_clear = plainer.noise - fuller.noise > F_TO_ENTER * fuller.noise / np.count_nonzero(fuller.kept)
    return bool(is_clear and np.cumsum(steps[regression.usable]).std() > SUMMED_SHARE * values.std())


def _is_exact(regression: _Regression, fit: _Fit, pair: Pair, gain: float) -> bool:
    """Says whether the last digits of the action and of the measurement explain the misfit.

    The set point's steps tell most: a controller that scans between the rows has summed only a part of such a row.
    """
    series = regression.series
    digits = resolution_of(regression.values), gain * resolution_of(series.state[:, pair[0]])
    rounding = (digits[0] ** 2 + digits[1] ** 2) / 3 + 1e-12 * regression.values.var()
    at_steps = fit.missed[:0]
    if regression.form == "moves" and pair[1] is not None:
        at_steps = fit.missed[series.changes(series.state[:, pair[1]])[regression.usable] != 0]
    return bool(fit.noise <= rounding and np.mean(at_steps**2 > 2 * rounding if len(at_steps) else 0) < 0.25)


def static_terms(law: PidLaw, state: np.ndarray) -> np.ndarray:
    """Returns the part of the action that needs no memory."""
    wanted = law.target if law.set_point is None else law.set_point_weight * state[:, law.set_point]
    fed = sum(gain * state[:, column] for column, gain in law.feed_forward.items())
    return law.proportional * (wanted - state[:, law.measurement]) + fed


def _is_feedback(pair: Pair, regression: _Regression, terms: Terms, fit: _Fit) -> bool:
    """An action goes with the measurement in open loop too, since it moves it. So the law must explain most of what
    the action's own past does not, or else the action must answer the set point, which nothing in the loop moves.
    Where that stands still, the measurement must add to the action's own past.
    """
    values, rows = regression.values, np.flatnonzero(regression.usable)
    own_past = np.column_stack([np.ones(len(rows)), values[rows - 1], regression.move[rows - 1]])
    blind = np.mean((values[rows] - own_past @ np.linalg.lstsq(own_past, values[rows], rcond=None)[0]) ** 2)
    without = regression.fit({name: term for name, term in terms.items() if isinstance(name, int)}, fit.kept)
    if not regression.helps(fit, regression.fit(_unmeasured(terms), fit.kept)):
        return False
    if fit.noise < min(blind, without.noise) / 2 and fit.kept.mean() > 0.5:
        return True
    if pair[1] is None:
        return False
    same_sign = fit.weights["proportional"] * fit.weights.get("integral", 0) >= 0
    is_still = not np.ptp(regression.series.state[:, pair[1]])
    if is_still and regression.form == "levels":
        return same_sign and _adds_to_the_past(regression, pair)
    if is_still and regression.form == "moves":
        past: Terms = {"level": np.roll(values, 1), "move": np.roll(regression.move, 1), "constant": 1 + 0 * values}
        return same_sign and regression.helps(regression.fit(terms | past), regression.fit(_unmeasured(terms) | past))
    deaf = regression.terms((pair[0], None))
    deaf |= {name: term for name, term in terms.items() if isinstance(name, int)}
    return same_sign and regression.helps(fit, regression.fit(deaf, fit.kept))


def _adds_to_the_past(regression: _Regression, pair: Pair) -> bool:
    """Under dither or rounding, only a long past foretells the action as well as a measurement that it drives would."""
    values, series = regression.values - regression.values.mean(), regression.series
    error = series.state[:, pair[1]] - series.state[:, pair[0]]
    past: Terms = {f"past {age}": np.roll(smoothed(values, age), 1) for age in (0, 1, 3, 10, 30, 100)}
    seen: Terms = {f"error {age}": smoothed(error, age) for age in (0, 3, 10, 30)}
    static = replace(regression, form="static")
    fuller, plainer = static.fit(past | seen), static.fit(past)
    return plainer.noise - fuller.noise > F_TO_ENTER * fuller.noise / len(fuller.kept)
