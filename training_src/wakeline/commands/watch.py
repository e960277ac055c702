"""Runs `wakeline watch`: fresh logs against the model of the plant that a run kept."""

import math
from pathlib import Path

import numpy as np

from wakeline.compute.device import prepare_cpu
from wakeline.judge.drift import FEWEST_ROWS, MOST_ROWS, FreshLog, changes_in
from wakeline.judge.statistics import group_means, mean_interval
from wakeline.logs import Dataset, read_logs
from wakeline.logs.tables.timing import MISSED_STEP
from wakeline.plant.linear import use_one_blas_thread
from wakeline.plant.stored import Reference, StoredPlant
from wakeline.training.inputs import PathLike
from wakeline_core.errors import Refusal, listed
from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.result import PLANT_FILE, Interval, PlantChange, Watched
from wakeline_core.runs import StoredRun

BLOCK = 50  # Rows that are taken together, to tell who was in charge.


def watch(job: Job, run: PathLike) -> Watched:
    """`job` names the fresh logs. Of a long one, the latest rows count."""
    folder = Path(run).parent if Path(run).is_file() else Path(run)
    plant, dataset = StoredPlant.load(folder / PLANT_FILE, folder / PLANT_FILE), read_logs(job)
    reference, states = plant.reference, dataset.present_states
    _require_the_same_log(dataset, reference)
    for finding in dataset.findings:
        if finding.severity == "fatal" and finding.kind != "too_little_data":
            raise Refusal(finding.message)
    rows = dataset.latest(MOST_ROWS) if len(dataset.transitions) else np.zeros(0, int)
    rows = rows[~dataset.transitions.terminal[rows]]
    if len(rows) < FEWEST_ROWS:
        reason = f"There are {len(rows):,} fresh steps, and it takes {FEWEST_ROWS} to tell."
        return Watched(status="too_little_data", reason=reason, rows=len(rows))

    prepare_cpu(threads=1)
    use_one_blas_thread()
    data, (mean, scale) = dataset.transitions.take(rows), np.array(reference.units)
    follows = (np.diff(rows, prepend=-2) == 1) & (np.diff(data.episode, prepend=-1) == 0)
    signals = (np.column_stack([data.state[:, :states], data.action]) - mean) / scale
    found, telling = changes_in(
        FreshLog(plant, signals, (data.next_state - data.state)[:, :states] / scale[:states], follows)
    )
    changes = [
        PlantChange(
            kind=c.kind,
            column=c.column,
            since=(since := dataset.where(rows[c.row])),
            size=c.size,
            message=f"{c.what}, from about {since}.",
        )
        for c in found
    ]
    watched = Watched(
        status="unchanged", reason="The plant answers as the run's model does.", rows=len(rows), changes=changes
    )
    if changes:
        watched.status, watched.reason = "changed", " ".join(change.message for change in changes)
    elif not (telling and reference.is_sound):
        whose = "These rows move" if reference.is_sound else "The run's own log moved"
        watched.status = "too_little_data"
        watched.reason = f"The sensors are as they were. {whose} the plant too little for a change in it to show."
    if (folder / POLICY_FILE).exists():
        _add_the_gain(watched, StoredRun.at(folder), dataset, rows, follows, reference)
    return watched


def _require_the_same_log(dataset: Dataset, reference: Reference) -> None:
    ours, theirs = (
        [*dataset.state_names[: dataset.present_states], *dataset.action_names],
        [*reference.states, *reference.actions],
    )
    if ours != theirs:
        raise Refusal(f"The job has {listed(ours)}, and the run had {listed(theirs)}. Declare the same, in that order.")
    now, then = dataset.control_period, reference.period
    if now and then and not 1 / MISSED_STEP < now / then < MISSED_STEP:
        raise Refusal(f"The rows are {now:g} apart, and the run's were {then:g}. Set [logs] period = {then:g}.")


def _add_the_gain(
    watched: Watched, run: StoredRun, dataset: Dataset, rows: np.ndarray, follows: np.ndarray, reference: Reference
) -> None:
    """Adds the measured gain: the reward of a step under the policy, less that in the run's log. Other weather counts
    in it too.
    """
    if not run.result or run.result.baseline_return is None or run.policy.info.states != dataset.state_names:
        return
    data = dataset.transitions.take(rows)
    last_action = data.action[np.arange(len(rows)) - follows]
    apart = np.abs(_advised(run.policy, data.state, last_action, follows) - data.action)
    near = 0.1 * np.abs(data.action - last_action).mean(axis=0) + 1e-4 * (dataset.action_max - dataset.action_min)
    block = np.arange(len(rows)) // BLOCK
    in_charge = (group_means((apart <= near).all(axis=1), block) > 0.8)[block]
    watched.policy_share, watched.promised_gain = float(in_charge.mean()), run.result.gain
    if in_charge.sum() >= FEWEST_ROWS:
        reward = mean_interval(group_means(data.reward[in_charge], np.arange(in_charge.sum()) * 8 // in_charge.sum()))
        half = reference.steps_per_episode * math.hypot(reward.high - reward.estimate, reference.reward_doubt)
        gain = reward.estimate * reference.steps_per_episode - run.result.baseline_return
        watched.realised_gain = Interval(estimate=gain, low=gain - half, high=gain + half)


def _advised(policy: Policy, state: np.ndarray, last_action: np.ndarray, follows: np.ndarray) -> np.ndarray:
    if not policy.info.has_memory:
        return policy.act(state)
    controller, actions = policy.controller(), []
    for own, last, goes_on in zip(state, last_action, follows, strict=True):
        controller = controller if goes_on else policy.controller()
        actions.append(controller.step(own, last))
    return np.array(actions)
