"""Holds the plant as transfer functions: a main lag, and from each input a gain, a dead time and faster lags.

A controller that was tuned gently says little about how the plant answers a bold one, and a free fit of every lag
leaves that open. These few numbers are pinned down by the same log. The unlogged loads and the sensor's noise get a
long filter of their own, which is what keeps the fit true in closed loop. A curve on an action, and a gain that moves
with a measurement or a load, are added where the log shows them.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from wakeline.compute.delay_line import along_log
from wakeline.plant.linear import Ridge
from wakeline.plant.model import Curves
from wakeline.plant.predictor import Predictor, as_tensor
from wakeline.plant.shape_search import F_TO_ENTER, ShapeFit, ShapeSearch
from wakeline.plant.shapes import Shape, line_for, on_line
from wakeline.plant.whitening import RegressionData, misfit, solved

MOST_SIGNALS, MOST_OUTPUTS, MOST_ROWS = 8, 3, 16_000  # They bound the search over shapes.
KNOTS = (0.15, 0.5, 0.85)  # The quantiles at which an action's curve may bend.
MOST_VALUES = 12  # A signal with no more is a grade or a speed.
FLATTEST = 0.25  # Of the best fit's slope: the least that a member's valve has, where it has a curve.
GAIN_DOUBT = 0.04  # No plant is quite of this form.
_ROUNDS, _STEPS = 4, (1.0, 0.5, 0.2)  # Of the alternating fit, and the lengths of its line search.


class Transfer(NamedTuple):
    predictor: Predictor
    curves: Curves
    inputs: torch.Tensor  # The predictor's, for each row.
    innovations: np.ndarray  # [rows, outputs]: what neither it nor the noise filter foresaw.


class _Curve(NamedTuple):
    """This is a further signal: by how much one passes a knot, perhaps times another. It acts as its `action` does."""

    action: int
    signal: int
    knot: float
    times: int | None = None


class _Term(NamedTuple):
    signal: int
    taps: np.ndarray  # Its weights on the line, and last on the constant.
    factor: int = 0  # What it is multiplied by: 1, a state, or its square.
    needed: bool = True  # Otherwise it is taken as zero, and only the doubt about that is kept.


def suits(data: RegressionData, outputs: int) -> bool:
    return 0 < outputs <= MOST_OUTPUTS and data.signals.shape[1] <= MOST_SIGNALS and data.longest >= 10


def fit_transfer(
    data: RegressionData, outputs: list[int], changes: np.ndarray, residuals: np.ndarray, members: int
) -> Transfer:
    """`outputs` are the places of the signals whose `changes` are predicted. `residuals` are a free fit's."""
    count, states = data.signals.shape[1], data.signals.shape[1] - data.actions
    pasts = [data.past(residual) for residual in residuals.T]
    problems = [
        replace(data, aside=np.column_stack([data.aside, *pasts[:n], *pasts[n + 1 :]])) for n in range(len(pasts))
    ]
    found = [ShapeSearch(*parts, outputs).best() for parts in zip(problems, outputs, changes.T, strict=True)]
    rates = line_for([Shape(0, 0, 0), *(shape for one in found for shape in one.shapes.values())])
    groups = _possible_curves(data, [state for state in range(states) if state not in outputs])
    curves = _as_tensors([curve for group in groups for curve in group], count)
    signals = np.column_stack([data.signals, curves(as_tensor(data.signals))])
    line = along_log(signals, data.follows, rates).reshape(len(signals), len(rates), -1)
    limits = np.quantile(data.signals[data.rows, :states], [0.005, 0.995], axis=0)
    clipped = data.signals[:, :states].clip(*limits)
    factors = np.column_stack([np.ones(len(signals)), clipped, clipped**2])
    fits = [
        _fitted(data, line, factors, change, one.noise, *_terms(data, rates, groups, own, one), members)
        for data, own, change, one in zip(problems, outputs, changes.T, found, strict=True)
    ]

    # [members, taps + 1, signals, factors, outputs], with the constant as a last tap of the first signal.
    weights = np.stack([weights for weights, _ in fits], axis=-1)
    listed = [curve for group in groups for curve in group]
    for action in range(states, count):
        _keep_the_sign(
            weights, [action, *(count + place for place, curve in enumerate(listed) if curve.signal == action)]
        )
    doubt = np.append(0, np.outer(np.resize([1.2, 0.6, 0.3, 1.7], members), [1, -1]))[:members]
    weights[:, :-1, states:] *= 1 + GAIN_DOUBT * doubt.reshape(-1, 1, 1, 1, 1)
    used = np.abs(weights).sum(axis=(0, 1, 3, 4)) > 0
    used[:count] = True
    scheduled = np.flatnonzero(np.abs(weights[..., 1:, :]).sum(axis=(0, 1, 2, 4)).reshape(2, -1).any(axis=0))
    weights = weights[:, :, used][..., [0, *1 + scheduled, *1 + states + scheduled], :]
    padded = F.pad(as_tensor(weights), (0, 1)).flatten(3)
    predictor = Predictor(
        as_tensor(rates.repeat(used.sum())),
        padded[:, :-1].flatten(1, 2),
        padded[:, -1, :1],
        [],
        float(np.sum(1 / rates) - 1),
        torch.from_numpy(scheduled),
        as_tensor(limits[:, scheduled]),
    )
    kept = Curves(*(part[..., torch.from_numpy(used[count:])] for part in curves))
    inputs = as_tensor(line[:, :, used].reshape(len(line), -1))
    return Transfer(predictor, kept, inputs, np.column_stack([left for _, left in fits]))


def _keep_the_sign(weights: np.ndarray, signals: list[int]) -> None:
    """Draws each member towards the first, until its valve's curve rises wherever that one's does.

    `signals` are an action and its knots. The draws are linear in the doubt, and know nothing of valves.
    """
    slopes = weights[:, :-1, signals, 0].sum(axis=1).cumsum(axis=1)  # [members, pieces, outputs]
    for output in np.flatnonzero(np.ptp(slopes[0], axis=0) * (np.ptp(np.sign(slopes[0]), axis=0) == 0)):
        least = (slopes[..., output] / slopes[0, :, output]).min(axis=1)
        kept, own = (1 - FLATTEST) / np.maximum(1 - least, 1 - FLATTEST), weights[..., output]
        own[:] = own[0] + kept.reshape(-1, 1, 1, 1) * (own - own[0])


def _possible_curves(data: RegressionData, loads: list[int]) -> list[list[_Curve]]:
    """Returns the curves to try, in groups that join a model together: a valve's curve, and a load that thins or
    thickens what it delivers.
    """
    signals, groups = data.signals[data.rows], []
    for action in range(signals.shape[1] - data.actions, signals.shape[1]):
        groups.append(
            [
                _Curve(action, action, knot)
                for knot in _few_values(signals[:, action])[1:] or np.quantile(signals[:, action], KNOTS)
            ]
        )
        for load in loads:
            lowest, *knots = (values := _few_values(signals[:, load])) or np.quantile(signals[:, load], [0, *KNOTS])
            groups.append([_Curve(action, load, knot, action) for knot in values or (lowest, knots[1])])
            groups.append([_Curve(action, load, knot) for knot in knots])
    return groups


def _few_values(signal: np.ndarray) -> list[float]:
    """Returns all but the highest of a signal's values, if it has few, as a grade or a speed has. With a knot at each,
    every value has an effect of its own.
    """
    values = np.unique(signal).tolist()
    return values[:-1] if 2 < len(values) <= MOST_VALUES else []


def _as_tensors(curves: list[_Curve], signals: int) -> Curves:
    picked = np.eye(signals + 1, signals)
    times = picked[[signals if curve.times is None else curve.times for curve in curves]].T
    knots = np.array([curve.knot for curve in curves])
    parts = picked[[curve.signal for curve in curves]].T, knots, times, 1 - times.sum(axis=0)
    return Curves(*map(as_tensor, parts))


def _terms(
    data: RegressionData, rates: np.ndarray, curves: list[list[_Curve]], own: int, found: ShapeFit
) -> tuple[list[_Term], list[list[_Term]]]:
    """Returns the linear terms of one output, and the groups of others that may join them."""
    count, states, shapes = data.signals.shape[1], data.signals.shape[1] - data.actions, found.shapes
    bases = dict(zip(shapes, np.pad(on_line(list(shapes.values()), rates), ((0, 0), (0, 1), (0, 0))), strict=True))
    (now, constant), place = np.eye(len(rates) + 1)[[0, -1]], itertools.count(count)
    linear = [
        _Term(own, now),
        *(_Term(s, taps, 0, not bend or s in found.bent) for s in shapes for bend, taps in enumerate(bases[s].T)),
    ]
    groups = [[_Term(next(place), bases[curve.action][:, 0]) for curve in group] for group in curves]
    moving = [_Term(own, now), *(_Term(action, bases[action][:, 0]) for action in range(states, count))]
    for state in (own, *(signal for signal in shapes if signal < states)):
        first, second = ([term._replace(factor=f) for term in moving] for f in (1 + state, 1 + states + state))
        groups += [first + [_Term(0, constant, 1 + states + state)] * (state != own), second]
    return linear, groups


def _fitted(
    data: RegressionData,
    line: np.ndarray,
    factors: np.ndarray,
    change: np.ndarray,
    noise: np.ndarray,
    terms: list[_Term],
    groups: list[list[_Term]],
    members: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the weights [members, taps + 1, signals, factors], and each row's innovation. The shapes are fixed by
    now.
    """

    def columns_of(terms: list[_Term]) -> np.ndarray:
        return np.column_stack(
            [(line[:, :, t.signal] @ t.taps[:-1] + t.taps[-1]) * factors[:, t.factor] for t in terms]
        )

    def error(weights: np.ndarray) -> float:
        return float(data.filtered(change - columns @ weights, change)[1][data.rows].var())

    doubted, terms = [term for term in terms if not term.needed], [term for term in terms if term.needed]
    columns, offers = columns_of(terms), [columns_of(group) for group in groups]
    for turn in range(_ROUNDS):
        white, target = data.whitened(columns, noise), data.whitened_change(change, noise)
        whitened = [data.whitened(offer, noise) for offer in offers] if turn < _ROUNDS - 2 else []
        while whitened:
            before = misfit(data.products(white, target))
            worth = [(before / misfit(data.products(white, o, target)) - 1) / o.shape[1] for o in whitened]
            if max(worth) * len(data.rows) < F_TO_ENTER:
                break
            best = int(np.argmax(worth))
            terms = terms + groups.pop(best)
            columns, white = np.column_stack([columns, offers.pop(best)]), np.column_stack([white, whitened.pop(best)])
        products = data.products(white, target)
        weights = solved(products[:-1, :-1], products[-1, :-1])
        # The gains and the filter stand in for each other, so a step in both at once gets further, if it helps.
        past, noise = data.noise_of(change - columns @ weights, change)
        white, target = data.whitened(columns, noise), data.whitened_change(change, noise)
        products = data.products(white, past, target)
        step = solved(products[:-1, :-1], products[-1, :-1])[: len(terms)] - weights
        weights = min([weights, *(weights + share * step for share in _STEPS)], key=error)
        noise = data.noise_of(change - columns @ weights, change)[1]

    innovation = data.filtered(change - columns @ weights, change)[1]
    terms, weights = terms + doubted, np.pad(weights, (0, len(doubted)))
    columns = columns_of(terms)
    inputs = np.column_stack([data.whitened(columns, noise), past])[data.rows]
    draws = weights + _doubts(inputs, innovation[data.rows], weights[0], members)[:, : len(terms)]
    spread_out = np.zeros((members, line.shape[1] + 1, line.shape[2], factors.shape[1]))
    for term, draw in zip(terms, draws.T, strict=True):
        spread_out[:, :, term.signal, term.factor] += draw[:, None] * term.taps
    spread_out[:, -1, 0, 0] = change[data.rows].mean() - draws @ columns[data.rows].mean(axis=0)
    return spread_out, innovation


def _doubts(inputs: np.ndarray, innovation: np.ndarray, main: float, members: int) -> np.ndarray:
    """Returns how the weights might differ, [members, inputs]. The first is the `main` lag's.

    That one can trade places with a faster lag along a curved valley. A straight step far along it would leave the
    valley for a plant that runs away, so such steps are shortened.
    """
    ridge = Ridge(inputs, innovation[:, None], penalties=(1e-8,))
    changes = (ridge.draws(innovation[:, None], 61) - ridge.weights)[..., 0]
    along = changes.T @ changes[:, 0] / (changes[:, 0] @ changes[:, 0] + 1e-30)
    kept = min(1.0, (0.2 * abs(main) + 0.002) / (changes[:, 0].std() + 1e-30))
    return (changes - (1 - kept) * changes[:, :1] * along)[:members]
