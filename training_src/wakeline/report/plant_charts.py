"""Draws what the model makes of the plant, and what the policy would have done with it."""

from typing import NamedTuple

import numpy as np
import torch

from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.plant.responses import logged_actions, open_loop, windows
from wakeline.plant.step_figures import settles, step_figures
from wakeline.report.drawing import LOGGED, MODEL, POLICY, image, panels_for, strips_for, styled

MOST_RESPONSES, MOST_STRIPS = 6, 4  # What can be read on one page.
FORECASTS, STRETCH_STEPS = 4, 480  # Few and short enough to tell the lines apart.
_SPREAD = (0.5, 0.05, 0.95)  # The median, and a 90% interval.


class Response(NamedTuple):
    """Each figure is the middle, the low and the high of the model's members."""

    action: str
    state: str
    gain: np.ndarray
    dead_time: np.ndarray
    time_constant: np.ndarray
    settles: bool


class Travel(NamedTuple):
    action: str
    logged: float  # For each step.
    policy: float


def _moved(evidence: Evidence) -> list[int]:
    """Returns the states that the actions move, the loops' measurements first."""
    moved = np.flatnonzero(~evidence.simulation.replay.model.external.numpy()).tolist()
    return list(dict.fromkeys([*(law.measurement for law in evidence.log.dataset.control.laws), *moved]))


def _pairs(evidence: Evidence) -> list[tuple[int, int]]:
    actions = np.flatnonzero(evidence.identification.known).tolist()
    return [(action, state) for state in _moved(evidence) for action in actions][:MOST_RESPONSES]


def _shown(response: np.ndarray) -> np.ndarray:
    """Returns a step response [steps, members], cut a little after it has settled.

    Later, the members only drift apart.
    """
    middle = np.median(response, axis=1)
    for steps in range(12, len(middle), 4):
        if settles(middle[:steps]) and abs(middle[steps - 1]) > 0.7 * np.abs(middle).max():
            return response[: steps * 3 // 2]
    return response


def responses(evidence: Evidence) -> list[Response]:
    dataset, found = evidence.log.dataset, []
    period = dataset.control_period or 1
    for action, state in _pairs(evidence):
        members = _shown(evidence.responses[:, :, action, state])
        settled = settles(np.median(members, axis=1))
        figures = np.array([step_figures(response, settled)[:3] for response in members.T])
        figures = np.quantile(figures * [1 if settled else 1 / period, period, period], _SPREAD, axis=0)
        found.append(Response(dataset.action_names[action], dataset.state_names[state], *figures.T, settled))  # type: ignore[call-arg]
    return found


@styled
def step_responses(evidence: Evidence, unit: str) -> str | None:
    dataset, pairs = evidence.log.dataset, _pairs(evidence)
    if not pairs:
        return None
    figure, panels = panels_for([f"{dataset.state_names[s]} from {dataset.action_names[a]}" for a, s in pairs], 2.2)
    for (action, state), panel in zip(pairs, panels, strict=True):
        members = np.pad(_shown(evidence.responses[:, :, action, state]), ((1, 0), (0, 0)))
        time, (middle, low, high) = (
            np.arange(len(members)) * (dataset.control_period or 1),
            np.quantile(members, _SPREAD, axis=1),
        )
        panel.fill_between(time, low, high, color=MODEL, alpha=0.25, linewidth=0)
        panel.plot(time, middle, color=MODEL)
        panel.set_xlabel(unit)
    return image(figure)


@styled
def forecasts(evidence: Evidence) -> str | None:
    log, replay, moved = evidence.log_sample, evidence.simulation.replay, _moved(evidence)
    if not moved:
        return None
    steps = int(np.clip(replay.model.dynamics.reach, 10, 120))
    rows = windows(log, ~replay.fitted.numpy() if not replay.fitted.all() else evidence.judged, steps, FORECASTS)
    predicted = open_loop(replay, rows, logged_actions(replay, rows)[:, None], with_residuals=False)[:, :, 0].mean(1)
    figure, panels = panels_for([log.dataset.state_names[column] for column in moved], 2.2)
    for series, style, colour in ((replay.logged.next_state[rows], "-", LOGGED), (predicted, "--", MODEL)):
        states = np.concatenate([log.state[rows[:1].numpy()], replay.in_units(series).numpy()])
        for column, panel in zip(moved, panels, strict=False):
            panel.plot(states[..., column], style, color=colour, linewidth=2.5 if colour == LOGGED else 1.2)
            panel.set_xlabel("steps ahead")
    return image(figure)


def travel(evidence: Evidence, assessment: Assessment) -> list[Travel]:
    scenarios, trace, replay = evidence.simulation.scenarios, assessment.trace, evidence.simulation.replay
    both = [(logged_actions(replay, scenarios.rows)[:, None], scenarios.own[:, None]), (trace.action, trace.running)]
    means = [
        (action.diff(dim=0).abs() * counts[1:, ..., None]).sum((0, 1, 2)) / counts[1:].sum() for action, counts in both
    ]
    return list(map(Travel, evidence.log.dataset.action_names, *(mean.tolist() for mean in means)))


@styled
def stretch(evidence: Evidence, assessment: Assessment, unit: str) -> str:
    """Draws the latest of the long scenarios, whatever the policy gains there."""
    log, scenarios, replay = evidence.log_sample, evidence.simulation.scenarios, evidence.simulation.replay
    lengths = scenarios.own.sum(0)
    lane = int(torch.where(lengths >= lengths.median())[0][-1])
    steps = min(int(lengths[lane]), max(STRETCH_STEPS, int(3 * replay.model.dynamics.reach)))
    rows, time = scenarios.rows[:steps, lane].numpy(), np.arange(steps) * (log.dataset.control_period or 1)
    state, action = (part[:steps, 0, lane] for part in (assessment.trace.state, assessment.trace.action))
    states, actions = _moved(evidence)[:MOST_STRIPS], log.dataset.action_names[:MOST_STRIPS]
    figure, strips = strips_for([*(log.dataset.state_names[column] for column in states), *actions], unit)
    wanted = dict(log.dataset.control.compared) | {law.measurement: law.set_point for law in log.dataset.control.laws}
    for column, strip in zip(states, strips, strict=False):
        if wanted.get(column) is not None:
            strip.plot(time, log.next_state[rows, wanted[column]], ":", color="#333", linewidth=1, label="set point")
        strip.plot(time, log.next_state[rows, column], color=LOGGED, linewidth=1.2, label="logged")
        strip.plot(time, replay.in_units(state)[:, column], color=POLICY, linewidth=1.2, label="policy")
    for column, strip in enumerate(strips[len(states) :]):
        strip.step(time, log.data.action[rows, column], color=LOGGED, linewidth=1.2, where="post", label="logged")
        strip.step(time, action[:, column], color=POLICY, linewidth=1.2, where="post", label="policy")
    strips[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    return image(figure)
