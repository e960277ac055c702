"""Brings a job's simulator and its logs to one description, or refuses where they differ."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset, read_logs
from wakeline.logs.episodes.declarations import MOST_CHOICES
from wakeline.logs.episodes.reward import RewardFormula
from wakeline.logs.episodes.transitions import Transitions
from wakeline.online.tasks.recording import probed
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Task, open_task
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.job.logs import ActionSpec
from wakeline_core.job.online import SimulatorSpec

MOST_OUTSIDE_SHARE = 0.05  # Of the logged rows. With more outside its space, they are another plant's.


def matched(job: Job, dataset: Dataset | None = None, task: Task | None = None) -> tuple[Job, Dataset, Simulator]:
    """Returns the job with its actions declared. With no logs, the dataset is a few episodes that set the scaling."""
    job, found, simulator = paired(job, dataset, task)
    return job, found if job.has_logs else dataset or probed(found, simulator), simulator


def paired(job: Job, dataset: Dataset | None = None, task: Task | None = None) -> tuple[Job, Dataset, Simulator]:
    """Works as `matched`, but nothing is played: with no logs, the dataset has only names and limits."""
    spec = job.simulator
    assert spec
    task = task or open_task(spec)
    space = task.actions
    if isinstance(space, gym.spaces.Discrete) and int(space.n) > MOST_CHOICES:
        raise Refusal(f"The simulator has {space.n:,} discrete actions; at most {MOST_CHOICES:,} are allowed.")
    if undeclared := not job.actions:
        values = _own_values(task) if isinstance(space, gym.spaces.Discrete) else None
        job = job.model_copy(update={"actions": {task.action_name: ActionSpec(values=values)}})
    if job.discrete != isinstance(space, gym.spaces.Discrete):
        raise Refusal(
            f"The simulator takes {quoted(space)}, but [actions] declares {'values' if job.discrete else 'limits'}. "
            "Declare values for Discrete actions, and min and max for a Box."
        )
    require_trainable(job)
    if job.has_logs:
        dataset = dataset or read_logs(job)
        dataset.require_usable()
        _require_same_states(dataset, task)
        if undeclared and isinstance(space, gym.spaces.Box):
            dataset = _with_the_simulators_limits(dataset, _described(job, task), spec)
        return job, dataset, _simulator(job, dataset, task)
    described = _described(job, task)
    return job, described, _simulator(job, described, task)


def require_supported(job: Job, task: Task) -> None:
    train, name = job.train, quoted(task.spec.environment)
    if train.network == "recurrent" and not task.history:
        raise Refusal(f"A recurrent network reads a history of several steps, and {name} gives none. Remove network.")
    if train.teacher_weight and not task.teacher:
        raise Refusal(f"The simulator {name} has no teacher for online rounds. Remove [train] teacher_weight.")
    if train.algorithm == "ppo" and job.online_rounds and task.agents > 1:
        raise Refusal(f"PPO trains one agent in an episode, and {name} has {task.agents}. Use dqn, cql or bc.")


def _own_values(task: Task) -> tuple[float, ...]:
    space = task.actions
    assert isinstance(space, gym.spaces.Discrete)
    return task.values or tuple(map(float, range(int(space.start), int(space.start) + int(space.n))))


def _require_same_states(dataset: Dataset, task: Task) -> None:
    names = dataset.state_names
    if len(names) != task.states:
        raise Refusal(
            f"The simulator does not match the logs: it observes {task.states} numbers, and they have "
            f"{len(names)} states ({listed(names)}). Declare the simulator's states, in its order."
        )
    low, high = task.observations.low.astype(float), task.observations.high.astype(float)
    slack, state = np.nan_to_num(0.05 * (high - low), posinf=0) + 1e-6, dataset.transitions.state
    outside = ((state < low - slack) | (state > high + slack)).mean(axis=0)
    if outside[worst := outside.argmax()] > MOST_OUTSIDE_SHARE:
        raise Refusal(
            f"The simulator does not match the logs: {outside[worst]:.0%} of the logged {quoted(names[worst])} is "
            f"outside {low[worst]:g} to {high[worst]:g}, the range of its observation {worst}. "
            "Check their order and units."
        )


def _with_the_simulators_limits(logs: Dataset, own: Dataset, spec: SimulatorSpec) -> Dataset:
    """Takes the limits from the simulator, unless the logged actions may be in other units: RL libraries often log them
    from -1 to 1.
    """
    if len(logs.action_names) != len(own.action_names):
        return logs  # It is refused for that.
    low, high = logs.transitions.action.min(axis=0), logs.transitions.action.max(axis=0)
    slack = 1e-5 * (own.action_max - own.action_min)
    inside = ((low >= own.action_min - slack) & (high <= own.action_max + slack)).all()
    may_be_normalised = np.abs([low, high]).max() <= 1 < np.abs([own.action_min, own.action_max]).max()
    if spec.rescale_actions or not inside or (may_be_normalised and spec.rescale_actions is None):
        raise Refusal(
            f"The simulator may not match the logs: its actions run from {own.action_min.min():g} to "
            f"{own.action_max.max():g}, and the logged ones from {low.min():g} to {high.max():g}. Declare the logs' "
            "limits, as in [actions] actions = { min = -1, max = 1 }, and if those stand for the simulator's, set "
            "[simulator] rescale_actions = true."
        )
    return replace(logs, action_min=own.action_min, action_max=own.action_max)


def _simulator(job: Job, dataset: Dataset, task: Task) -> Simulator:
    assert job.simulator
    space, rescale, names = task.actions, job.simulator.rescale_actions, dataset.action_names
    plain = Simulator(task, np.ones(1), np.zeros(1))
    if len(names) != (width := int(np.prod(space.shape or ()))):
        raise Refusal(
            f"The simulator does not match the job: it takes {width} actions, and the job has {len(names)} "
            f"({listed(names)}). Declare the simulator's actions, in its order."
        )
    if isinstance(space, gym.spaces.Discrete):
        assert dataset.choices is not None
        declared, own = dataset.choices[:, 0].tolist(), _own_values(task)
        if len(declared) == len(own) and (rescale or declared == list(own)):
            return replace(plain, values=np.array([declared, own]))
        if rescale is False and set(declared) <= set(own):
            return replace(plain, values=np.array([declared, declared]))
        theirs, ours = f"{own[0]:g} to {own[-1]:g}", listed(f"{value:g}" for value in declared)
    else:
        assert isinstance(space, gym.spaces.Box)
        low, high, reach = (
            space.low.ravel().astype(float),
            space.high.ravel().astype(float),
            dataset.action_max - dataset.action_min,
        )
        slack = 1e-5 * (reach + np.abs(dataset.action_max))
        same = (np.abs(dataset.action_min - low) <= slack) & (np.abs(dataset.action_max - high) <= slack)
        inside = ((dataset.action_min >= low - slack) & (dataset.action_max <= high + slack)).all()
        if rescale and any(spec.min is None or spec.max is None for spec in job.actions.values()) and job.has_logs:
            raise Refusal("[simulator] rescale_actions needs every min and max in [actions]. Declare them.")
        if rescale and space.is_bounded() and (reach > 0).all():
            return replace(plain, gain=(gain := (high - low) / reach), shift=low - gain * dataset.action_min)
        if not rescale and inside and (rescale is False or (same | np.isinf(high - low)).all()):
            return plain
        first = same.argmin()
        theirs, ours = (
            f"{low[first]:g} to {high[first]:g}",
            f"{dataset.action_min[first]:g} to {dataset.action_max[first]:g}",
        )
    raise Refusal(
        f"The simulator does not match the job: its actions run from {theirs}, and the job's are {ours}. Declare "
        "the same in [actions]; or set [simulator] rescale_actions to true to map the job's whole range onto the "
        "simulator's, or to false if it is a part of that range, in the same units."
    )


def _described(job: Job, task: Task) -> Dataset:
    """Returns a dataset with names and limits, and no transitions yet."""
    space, specs, names = task.actions, list(job.actions.values()), list(job.actions)
    choices = None
    if isinstance(space, gym.spaces.Box):
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        if len(names) == 1 < len(low):
            names = [f"{names[0]}[{index}]" for index in range(len(low))]
        try:
            for limits, key in ((low, "min"), (high, "max")):
                for spec, part in zip(specs, np.split(limits, len(specs)), strict=True):
                    part[:] = part if getattr(spec, key) is None else getattr(spec, key)
        except ValueError:
            raise Refusal(f"The simulator takes {len(low)} actions. Declare as many in [actions], or none.") from None
        if not np.isfinite(high - low).all():
            raise Refusal("The simulator's actions have no limits. Declare a min and a max in [actions].")
    else:
        choices = np.array(sorted(set(specs[0].values or ())))[:, None]
        low, high = choices[0], choices[-1]
    states = ["obs"] if task.states == 1 else [f"obs[{index}]" for index in range(task.states)]
    nothing, external = np.zeros(0), np.zeros(len(states), bool)
    return Dataset(
        Transitions(*[nothing] * 7),
        returns=nothing,
        steps=nothing,
        state_names=states,
        action_names=names,
        action_min=low,
        action_max=high,
        external=external,
        external_is_declared=True,
        choices=choices,
        files=0,
        rows=0,
        across_resets=0,
        findings=[],
        reward=RewardFormula(None, True, {}, nothing, nothing, None),
        order=nothing,
        max_change=np.full(len(low), np.inf),
    )
