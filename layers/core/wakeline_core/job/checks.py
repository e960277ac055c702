"""Finds whether the parts of a job can work together."""

from collections.abc import Iterator

from pydantic import BaseModel

from wakeline_core.errors import Refusal, listed
from wakeline_core.job.spec import Job

PPO_KEYS = {"kl_coefficient", "passes", "entropy_weight", "gae_lambda", "clip_range", "gradient_clip"}
PPO_KEYS |= {"value_clip", "weight_decay"}
_BUFFER_KEYS = {"updates_per_step", "buffer_capacity", "offline_share", "learning_rate_decay", "conservative_weight"}
_BUFFER_KEYS |= {"exploration_start", "exploration_end", "exploration_steps"}
_CONTINUOUS_KEYS = {"sampled_actions", "lagrange_gap", "expectile", "critic_penalty"}
_CRITIC_KEYS = {"critic_learning_rate", "conservative_weight"}


def _changed(section: BaseModel) -> set[str]:
    return set(section.model_dump(exclude_defaults=True))


def require_trainable(job: Job) -> None:
    """Refuse what can be audited but not learned."""
    for conflict in _conflicts(job):
        raise Refusal(conflict)


def _conflicts(job: Job) -> Iterator[str]:
    """Yields each conflict as a message for the user."""
    yield from _of_actions(job)
    algorithm = job.train.algorithm
    if algorithm != "ppo" and (keys := PPO_KEYS & _changed(job.train)):
        yield f"[train] {listed(sorted(keys))} is only for ppo. Remove it."
    if algorithm != "ppo" and (keys := set(job.tune.ranges) & {"discount", *PPO_KEYS}):
        yield f"[tune] searches {listed(sorted(keys))} only for ppo. Set one value in [train] instead."
    if algorithm != "dqn" and "dqn" in job.algorithms:
        yield 'DQN has defaults of its own, so [tune] algorithms can list it only if [train] algorithm is "dqn".'
    if job.train.code_path and not job.own_code:
        yield '[train] code_path is for an encoder or an algorithm that is named "module:Class". Remove it.'
    if job.simulator:
        yield from _with_a_simulator(job)
    elif "ppo" in (algorithm, *job.algorithms) or _changed(job.online):
        yield f"{'[online]' if _changed(job.online) else 'ppo'} needs a simulator. Name one in [simulator] environment."
    elif job.demonstrations or {"network", "teacher_weight"} & _changed(job.train):
        yield "[demonstrations], and [train] network and teacher_weight, need a [simulator]. Name one, or remove them."
    if job.tune.objective == "validation_actor_loss" and (algorithm != "bc" or job.tune.algorithms):
        yield 'Only clones can be ranked by their loss. Set [train] algorithm = "bc", and list no [tune] algorithms.'
    if job.simulator and not job.judge.verdict:
        yield "With a simulator, the verdict is its test. Remove [judge] verdict, and lower test_episodes instead."
    if (job.train.population or 1) > 1 and not job.judge.verdict and job.tune.objective == "estimated_return":
        yield "With no model, nothing can pick among a population. Remove [train] population or [judge] verdict."
    if job.has_masks and (not job.discrete or job.simulator or any(a.min_hold for a in job.actions.values())):
        yield "A mask is for a job whose actions are all discrete, with no min_hold and no [simulator]. Remove it."
    if algorithm == "bc" and job.tune.objective == "td_mse":
        yield 'Cloning has no TD error to go by. Set [tune] objective to "estimated_return".'


def _of_actions(job: Job) -> Iterator[str]:
    named = {job.train.algorithm, *job.algorithms}
    if job.discrete:
        if unfit := named & {"td3bc", "rebrac"}:
            yield f"{listed(sorted(unfit))} needs continuous actions. For discrete ones, use cql, iql, dqn or bc."
    elif job.simulator and any(action.values for action in job.actions.values()):
        yield "[actions] mixes discrete and continuous actions, which no simulator takes. Give them all one kind."
    elif job.actions or not job.simulator:  # Otherwise the simulator has yet to say which they are.
        if "dqn" in named:
            yield '"dqn" needs discrete actions. Declare their values in [actions], or use cql.'
        if job.logs.propensity:
            yield "[logs] propensity is for discrete actions. Remove it, or declare the actions' values."
        if not job.train.double_q:
            yield "[train] double_q is for discrete actions. Remove it."


def _with_a_simulator(job: Job) -> Iterator[str]:
    algorithm, online = job.train.algorithm, job.online
    if not job.offline_iterations and not job.online_rounds:
        yield "There is nothing to train: no [logs] to learn from offline, and no online rounds (cloning has none)."
    if algorithm == "bc" and online.rounds and "rounds" in _changed(online):
        yield "Cloning cannot learn online. Set [online] rounds = 0, or choose another algorithm."
    if job.simulator and job.demonstrations:
        if job.has_logs:
            yield "[demonstrations] writes the job's logs, so it cannot go with [logs]. Remove one of them."
        yield from filter(None, [job.simulator.rule_problem(job.demonstrations.rule)])
    if job.online_rounds and (keys := {"schedule", "best_share", "start_from_clone"} & _changed(job.train)):
        yield f"[train] {listed(sorted(keys))} is for offline training alone. Remove it, or set [online] rounds = 0."
    if job.train.teacher_weight and not (job.online_rounds and algorithm in ("ppo", "dqn", "cql")):
        yield "A teacher advises in online rounds of ppo, dqn or cql. Remove [train] teacher_weight."
    if online.offline_share and not (job.has_logs or job.demonstrations):
        yield "[online] offline_share needs [logs]. Remove it, or name some."
    if (job.train.population or 1) > 1:
        yield "With a simulator, one candidate trains at a time. Remove [train] population."
    if job.tune.objective != "estimated_return":
        yield "With a simulator, the measured return picks. Remove [tune] objective."
    if job.tune.algorithms:
        yield "With a simulator, [train] algorithm is the one learner. Remove [tune] algorithms."
    if job.logs.history:
        yield "A simulator gives one step's states. Remove [logs] history, or stack them in the environment."
    elif job.has_memory:
        yield "A policy in a simulator has no memory of its last action. Remove max_change and min_hold."
    if (
        job.limits
        or job.logs.categories
        or job.tune.bad_days
        or any(a.move_cost or a.test_signal for a in job.actions.values())
    ):
        yield "[limits], categories, bad_days, move_cost and test_signal are for logs alone. Remove them."
    if algorithm == "ppo":
        if job.train.batch_size > job.steps_per_round:
            yield "[train] batch_size is PPO's minibatch, so it cannot be above [online] steps_per_round. Lower it."
        keys = _BUFFER_KEYS & _changed(online) | {"double_q", "target_every"} & _changed(job.train)
        if keys := keys | _CRITIC_KEYS & _changed(job.tune):
            yield f"PPO has no use for {listed(sorted(keys))}: it keeps no buffer and no Q network. Remove it."
    elif online.workers:
        yield "Only ppo has rollout workers. Remove [online] workers."
    elif job.cluster.instance_count > 1:
        yield "With a simulator, only ppo can use several hosts. Set [cluster] instance_count = 1."


def idle_keys(job: Job) -> list[str]:
    """Returns offline learners' `[train]` keys that DQN or PPO passes over.

    They are allowed: a job may serve several.
    """
    idle = {
        "dqn": _CONTINUOUS_KEYS
        | {"actor_learning_rate"}
        | (set() if job.offline_iterations else {"conservative_weight"}),
        "ppo": _CONTINUOUS_KEYS | _CRITIC_KEYS | {"dueling", "target_update_rate"},
    }
    return sorted(idle.get(job.train.algorithm, set()) & _changed(job.train))
