"""Goes from a log to a plant model. Nothing is seeded by the job, so a log gets one model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wakeline.compute.indicators import Indicators
from wakeline.compute.scaling import spread
from wakeline.plant import transfer
from wakeline.plant.linear import LONGEST_REACH, Examples, Ridge
from wakeline.plant.log_sample import LogSample
from wakeline.plant.model import Logged, PlantModel, is_saturated
from wakeline.plant.networks import PAIRED_Z
from wakeline.plant.predictor import Budget, Predictor, as_tensor, fit_predictor
from wakeline.plant.replay import Replay
from wakeline.plant.responses import step_responses, unmoved_states
from wakeline.plant.whitening import RegressionData

FARTHEST_SPANS = 5  # Beyond the logged range. Past it, a ruinous policy is simply ruinous.
UNEXPLAINED_REWARD = 0.05  # Of its variance. Where a fit leaves more, one with more inputs is tried,
CLEARLY_LESS = 0.7  # and is kept if it leaves this share of that.
NEAR_A_SET_POINT = 0.1  # Of the measurement's span.
SURE_RESPONSE = 0.2  # Of a step response's size: the most deviation of members that agree on it.
STEP_ROWS = 8  # After a step of the set point, in which the action's kick stands out from the loads.
_BLOCKS, _TESTED_EVERY = 48, 6  # A sixth of the rows, in blocks, chooses between the forms.

_Rows = tuple[np.ndarray, np.ndarray]  # To learn from: as `rows` and `cold` of the examples.


def replay_of(log: LogSample, among: np.ndarray, tested: np.ndarray | None, budget: Budget) -> Replay:
    """Returns a replay that is fitted to the rows `among`. Unless others are `tested`, some blocks of those say which
    form predicts best.
    """
    fitted = among
    if tested is None or not tested.any():
        tested = among & ((np.cumsum(among) - 1) * _BLOCKS // among.sum() % _TESTED_EVERY == 1)
        fitted, tested = (among & ~tested, tested) if tested.any() else (among, among)
    warm, test, every = (
        np.flatnonzero(mask & log.warm if (mask & log.warm).any() else mask) for mask in (fitted, tested, among)
    )
    rows = warm, np.flatnonzero(fitted & ~log.warm)
    model, inputs = _free_form(log, rows, test, budget)
    logged = as_logged(log, model, inputs, model.dynamics.on_rows(inputs))
    if not log.reward.replayed.all():
        model, logged = _with_outcomes(log, model, logged, rows, test, budget)
    replay = Replay.of(log, fitted, model, logged)
    if not log.dataset.external_is_declared:
        external = model.external | torch.from_numpy(unmoved_states(log, replay, among))
        # If nothing moves, to replay everything would only hide that from the verdict.
        model = model if external.all() else replace(model, external=external)
    free = replace(replay, model=model)
    if not (found := _as_transfer_functions(log, model, logged, every, test, budget.members)):
        return free
    model, inputs, predicts_better = found
    dynamics = as_logged(log, model, inputs, model.dynamics.on_rows(inputs))
    residual = torch.cat([dynamics.residual[..., : replay.states], logged.residual[..., replay.states :]], dim=-1)
    transfer = replace(replay, model=model, logged=logged._replace(line=dynamics.line, residual=residual))
    return transfer if predicts_better or not _refutes(log, free, transfer) else free


def _refutes(log: LogSample, free: Replay, other: Replay) -> bool:
    """Says whether the free form is sure of a step response from which the other's departs.

    The error of one step hardly shows a plant's slow part, which a noise filter can stand in for.
    """
    sure, tried = (step_responses(log, own) / log.units[1][: own.states] for own in (free, other))
    steps = min(len(sure), len(tried))
    middle, size = np.median(sure[:steps], axis=1), np.abs(np.median(sure[:steps], axis=1)).max(axis=(0, 2))
    doubt = sure[:steps].std(axis=1).max(axis=(0, 2))
    apart = np.abs(np.median(tried[:steps], axis=1) - middle).max(axis=(0, 2))
    return bool(
        ((doubt < SURE_RESPONSE * size) & (apart > PAIRED_Z * np.maximum(doubt, SURE_RESPONSE * size / 2))).any()
    )


def _free_form(log: LogSample, rows: _Rows, test: np.ndarray, budget: Budget) -> tuple[PlantModel, Tensor]:
    """Returns a model with any lags and any curve, and its inputs for each row."""
    external, states, ended = replayed_states(log), log.state.shape[1], log.data.terminal
    model = unfitted(log, external)
    state, action = as_tensor(log.signals).tensor_split([states], dim=1)
    indicators = torch.cat([action[:, :0], *model.indicators(state, action)], dim=1).numpy()
    examples = Examples(
        log.signals[:, model.input_indices.numpy()], indicators, log.changes[:, ~external], log.follows, *rows
    )
    examples = replace(
        examples,
        moved=np.flatnonzero(~external[model.input_indices.numpy()[: -action.shape[1]]]).tolist(),
        actions=action.shape[1],
    )
    idle = external.all() and (ended.all() or not ended.any())
    dynamics, inputs = fit_predictor(
        examples, test, ended, log.usual_length, budget._replace(updates=1) if idle else budget
    )
    return replace(model, dynamics=dynamics), inputs


def as_logged(log: LogSample, model: PlantModel, inputs: Tensor, output: Tensor) -> Logged:
    """`output` begins with the predicted changes, and ends with the odds of an end.

    With no model of the reward's other columns, each is all residual.
    """
    state = as_tensor(log.signals[:, : log.state.shape[1]])
    predicted, line = state + output[..., : len(model.placed)] @ model.placed, inputs[:, : len(model.dynamics.rates)]
    ended = torch.from_numpy(log.data.terminal)[:, None]
    next_state = torch.where(ended, predicted.mean(0), as_tensor(log.signals[:, : state.shape[1]] + log.changes))
    others = (as_tensor(log.reward.others) - model.other_units[0]) / model.other_units[1]
    residual = torch.cat([(next_state - predicted) * ~model.external, others.expand(len(output), -1, -1)], dim=-1)
    ending = output[..., -1].sigmoid() if log.can_end else torch.zeros(output.shape[:2])
    return Logged(line, line[:, :0], next_state, residual, ending)


def _with_outcomes(
    log: LogSample, model: PlantModel, logged: Logged, rows: _Rows, test: np.ndarray, budget: Budget
) -> tuple[PlantModel, Logged]:
    states = log.state.shape[1]
    (state, action), others = (
        as_tensor(log.signals).tensor_split([states], dim=1),
        logged.residual[0, :, states:].clone(),
    )
    earlier = others[log.before] * torch.from_numpy(log.follows)[:, None]
    extras = model.outcome_extras(state, logged.next_state, action, action[log.before], earlier)
    examples = Examples(log.signals, extras.double().numpy(), others.double().numpy(), log.follows, *rows)
    if exact := next(filter(_is_linear, (_without_the_states(examples, states), examples)), None):
        outcomes, inputs = fit_predictor(exact, test, None, log.usual_length, budget._replace(updates=1))
        outcomes = replace(outcomes, networks=[])
    elif log.reward.text is None:
        outcomes, inputs = _from_the_states_first(log, model, examples, test, budget)
    else:
        outcomes, inputs = fit_predictor(examples, test, None, log.usual_length, budget)
    logged.residual[..., states:] -= outcomes.on_rows(inputs)[..., :-1] * model.other_units[2]
    return replace(model, outcomes=outcomes), logged._replace(outcome_line=inputs[:, : len(outcomes.rates)])


def _without_the_states(examples: Examples, states: int) -> Examples:
    """Returns the examples with only the errors and the actions. A fixed law ties its action to the states, so a fit
    with both could not tell which of them is paid for.
    """
    signals, extras = examples.signals.copy(), examples.extras.copy()
    signals[:, :states] = extras[:, :states] = 0
    return replace(examples, signals=signals, extras=extras)


def _is_linear(examples: Examples) -> bool:
    targets = examples.targets[examples.rows]
    error = Ridge(np.column_stack([examples.signals, examples.extras])[examples.rows], targets).error
    return bool((error <= 1e-4 * targets.var(axis=0)).all())


def _from_the_states_first(
    log: LogSample, model: PlantModel, examples: Examples, test: np.ndarray, budget: Budget
) -> tuple[Predictor, Tensor]:
    """A logged reward is put down to the fewest inputs that explain it: the errors, the present, or the past too.

    Under a fixed law much else goes with the error: a PI moves in proportion to it, and the plant rests when it is
    gone. A fit with those would pay any policy that stands still. So the actions' moves get only what is left over.
    """
    moves, extras = model.move_columns(log.data.action.shape[1]), examples.extras.copy()
    extras[:, moves] = 0
    still, rows = replace(examples, extras=extras), examples.rows
    forms = [(_without_the_states(still, len(model.external)), 1)] * bool(model.compared.shape[1]) + [(still, 1)]
    forms += [(still, log.usual_length)] * bool(log.dataset.memory is not None or log.dataset.history)
    least = np.inf
    for form, run_length in forms:
        fit = fit_predictor(form, test, None, run_length, budget)
        missed = examples.targets - fit[0].on_rows(fit[1]).mean(0)[:, :-1].numpy()
        if not missed[test].var() >= CLEARLY_LESS * least:
            (outcomes, inputs), left, least = fit, missed, missed[test].var()
        if least <= UNEXPLAINED_REWARD * examples.targets[test].var():
            break
    ridge, places = Ridge(examples.extras[rows][:, moves], left[rows]), len(outcomes.rates) + moves
    draws = ridge.draws(left[rows], budget.members)
    outcomes.weights[:, places, :-1] = as_tensor(draws)
    outcomes.offset[:, 0, :-1] += as_tensor(ridge.offset(draws))
    inputs[:, places] = as_tensor(examples.extras[:, moves])
    return outcomes, inputs


def _as_transfer_functions(
    log: LogSample, model: PlantModel, logged: Logged, rows: np.ndarray, test: np.ndarray, members: int
) -> tuple[PlantModel, Tensor, bool] | None:
    """Refits the model as transfer functions, for a plant that has a memory, unless the free form clearly predicts the
    `test` rows better. Also returns the model's inputs, and whether it predicts them better itself.
    """
    moved, input_indices = np.flatnonzero(~model.external.numpy()), model.input_indices.tolist()
    longest = min(LONGEST_REACH, log.usual_length // 2)
    data = RegressionData(
        log.signals[:, input_indices],
        log.data.action.shape[1],
        log.follows,
        rows[-transfer.MOST_ROWS :],
        longest,
        log.signals[:, :0],
    )
    if log.can_end or not model.dynamics.reach or not transfer.suits(data, len(moved)):
        return None
    residuals = logged.residual.mean(0)[:, moved].double().numpy()
    found = transfer.fit_transfer(
        data, [input_indices.index(state) for state in moved], log.changes[:, moved], residuals, members
    )
    ours, free = np.square(found.innovations[test]), np.square(residuals[test])
    lost = (ours - free) / (free.mean(axis=0) + 1e-30)
    overfit = 2 * len(data.noise_rates) / len(data.rows)  # What fitting the noise filter alone can cost.
    # Most rows show only how well the loads are foretold. Those just after a set point's step show the plant.
    stepped = lost[_after_a_step(log)[test]]
    answers_worse = _is_worse(stepped, 0) if len(stepped) >= 2 * STEP_ROWS else True
    if (answers_worse & _is_worse(lost, overfit)).any():
        return None
    placed, curves = torch.eye(len(model.external))[moved], found.curves if len(found.curves.knots) else None
    model = replace(model, dynamics=found.predictor, placed=placed, curves=curves, takes_indicators=False)
    return model, found.inputs, bool((lost.mean(axis=0) < 0).all())


def _is_worse(lost: np.ndarray, allowed: float) -> np.ndarray:
    return lost.mean(axis=0) > allowed + PAIRED_Z * lost.std(axis=0) / len(lost) ** 0.5


def _after_a_step(log: LogSample) -> np.ndarray:
    wanted = log.state[:, list(log.dataset.control.set_points)]
    return np.convolve((wanted != wanted[log.before]).any(axis=1), np.ones(STEP_ROWS))[: len(log)] > 0


def replayed_states(log: LogSample) -> np.ndarray:
    """Marks the external states as the job or the audit has them, but a loop's set point is external, and its
    measurement is not.
    """
    dataset = log.dataset
    external = dataset.external[: dataset.present_states].copy()
    external[[*dataset.control.set_points, *dataset.categories]] = True
    if not dataset.external_is_declared:
        external[[*(law.measurement for law in dataset.control.laws), *dataset.control.moved]] = False
    return external | (log.next_state == log.state).all(axis=0)


def unfitted(log: LogSample, external: np.ndarray) -> PlantModel:
    dataset, (mean, scale), states = log.dataset, log.units, log.state.shape[1]
    input_indices = np.setdiff1d(np.arange(log.signals.shape[1]), dataset.control.set_points).astype(np.int64)
    choices = {
        c: (own - mean[states + c]) / scale[states + c] for c, own in dataset.action_values.items() if len(own) > 2
    }
    named = {c: (np.arange(len(names)) - mean[c]) / scale[c] for c, names in dataset.categories.items()}
    loops = [(law.measurement, law.set_point) for law in dataset.control.laws if law.set_point is not None]
    pairs = dict.fromkeys([*dataset.control.compared, *loops])
    compared = np.zeros((states + 1, len(pairs)))
    for place, (measured, wanted) in enumerate(pairs):
        compared[[wanted, measured, -1], place] = scale[wanted], -scale[measured], mean[wanted] - mean[measured]
        compared[:, place] /= scale[measured]
    state, others, nothing = log.signals[:, :states], log.reward.others, torch.zeros(0)
    seen = np.concatenate([state, state + log.changes])
    room, walls = FARTHEST_SPANS * np.ptp(seen, axis=0), np.array([is_saturated(-state), is_saturated(state)])
    for measured, wanted in pairs:  # A coarse reading also piles up at its farthest set point, which is no wall.
        ends = np.array([[own.min(), own.max()] for own in log.state[:, [measured, wanted]].T])
        walls[:, measured] &= np.abs(ends[0] - ends[1]) > NEAR_A_SET_POINT * np.ptp(ends[0])
    return PlantModel(
        dynamics=Predictor(nothing, nothing, nothing, [], 0),
        input_indices=torch.from_numpy(input_indices),
        curves=None,
        placed=as_tensor(np.eye(states)[~external]),
        external=torch.from_numpy(external),
        bounds=as_tensor([seen.min(axis=0) - room * ~walls[0], seen.max(axis=0) + room * ~walls[1]]),
        values=Indicators.of(len(dataset.action_names), choices),
        categories=Indicators.of(states, named),
        outcomes=None,
        other_units=as_tensor([others.mean(axis=0), spread(others), ~log.reward.replayed]),
        compared=as_tensor(compared),
        can_end=log.can_end,
        remembers_others=log.reward.text is not None,
    )
