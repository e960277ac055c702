"""Runs RLlib's PPO. The run's learner holds its actor, so rating, checkpoints and export are as for any other
algorithm.
"""

import math
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import torch
from ray.exceptions import RayError
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from wakeline.compute.ray_connection import rollout_workers
from wakeline.online import ppo_module
from wakeline.online.problem import SimulatedProblem
from wakeline.online.progress import Progress
from wakeline.online.scaled_environment import ScaledEnvironment
from wakeline.online.tasks.task import Purpose, seed_for
from wakeline.policies.learner import Learner, State
from wakeline_core.errors import Refusal, WakelineError, quoted
from wakeline_core.job import Job

_METRICS = {
    "actor_loss": "policy_loss",
    "critic_loss": "vf_loss",
    "kl_divergence": "mean_kl_loss",
    "entropy": "entropy",
    "teacher_loss": "teacher_loss",
}


class _Algorithm(PPO):
    def _setup_logdir(self) -> None:
        """RLlib would leave an empty folder in the user's home at every run."""


class Ppo:
    def __init__(self, job: Job, problem: SimulatedProblem, learner: Learner, progress: Progress, saved: State) -> None:
        self._learner, self._progress = learner, progress
        with ExitStack() as stack:
            workers = stack.enter_context(rollout_workers(job.online.workers))
            seed = seed_for(Purpose.TRAINING, job.train.seed, progress.iterations) // 2  # RLlib adds to it.
            self._algorithm = _Algorithm(_config(job, problem, workers, seed, learner.device))
            stack.callback(self._algorithm.stop)
            self._own: Any = self._algorithm.learner_group._learner
            self._own.get_optimizer().param_groups[0]["weight_decay"] = job.train.weight_decay
            self._restore(saved)
            self._stack = stack.pop_all()

    def train_round(self) -> tuple[int, dict[str, float]]:
        updates_before = self._count_updates()
        try:
            result = self._algorithm.train()
            tallies = self._algorithm.env_runner_group.foreach_env_runner(
                lambda runner: runner.env.unwrapped.call("take_tally") if runner.env else ()
            )
        except RayError as error:
            cause = quoted(str(error).strip().partition("\n")[0], 300)
            raise WakelineError(f"A rollout worker was lost: {cause}. Run the job again, and it resumes.") from None
        tallies = [tally for own in tallies for tally in own]
        if failure := next((tally.failure for tally in tallies if tally.failure), None):
            raise Refusal(failure)
        steps = sum(tally.steps for tally in tallies)
        self._progress.steps += steps
        for tally in tallies:
            self._progress.note(tally.returns, *tally.figures)
        with torch.no_grad():
            for ours, theirs in self._actor_pairs():
                ours.copy_(theirs)
        learned = result["learners"][DEFAULT_MODULE_ID]
        metrics = {name: float(learned[key]) for name, key in _METRICS.items() if key in learned}
        return self._count_updates() - updates_before, metrics | {
            "rollout_hosts": len({t.host for t in tallies if t.steps})
        }

    def _count_updates(self) -> int:
        return int(next(iter(self._own.get_optimizer().state.values()), {"step": 0})["step"])

    def _actor_pairs(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Returns each of our layers, and a view of RLlib's in the same shape."""
        module = self._own.module[DEFAULT_MODULE_ID]
        plain = [*module.encoder.actor_encoder.parameters(), *module.pi.parameters()]
        theirs = [*module.shared, *(torch.atleast_2d(own.t())[None] for own in plain)]
        return list(zip(self._learner.actor, theirs, strict=True))

    def state(self) -> State:
        """Returns the state as plain tensors: RLlib's own checkpoints are pickles."""
        state = {"ppo.kl": self._own.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]}
        optimiser = self._own.get_optimizer()
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            state |= {
                f"ppo.{index}.{name}": x for name, x in {"value": parameter, **optimiser.state[parameter]}.items()
            }
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items()}

    @torch.no_grad()
    def _restore(self, saved: State) -> None:
        for ours, theirs in self._actor_pairs():
            theirs.copy_(ours)
        if "ppo.kl" in saved:
            self._own.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].copy_(saved["ppo.kl"])
            optimiser = self._own.get_optimizer()
            state = optimiser.state_dict()
            for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
                parameter.copy_(saved[f"ppo.{index}.value"])
                state["state"][index] = {key: saved[f"ppo.{index}.{key}"] for key in ("step", "exp_avg", "exp_avg_sq")}
            optimiser.load_state_dict(state)
        learners, runners = self._algorithm.learner_group, self._algorithm.env_runner_group
        runners.sync_weights(from_worker_or_learner_group=learners, timeout_seconds=None, inference_only=True)

    def close(self) -> None:
        self._stack.close()


def _config(job: Job, problem: SimulatedProblem, workers: int, seed: int, device: torch.device) -> PPOConfig:
    train, spec = job.train, problem.simulator.spec
    network = DefaultModelConfig(
        fcnet_hiddens=[train.hidden_units] * train.number_of_layers, fcnet_activation="relu", vf_share_layers=False
    )
    shape = {name: getattr(problem.config, name) for name in ("states", "features", "encoder")}
    module = RLModuleSpec(ppo_module.Module, model_config=asdict(network) | shape, catalog_class=ppo_module.Catalog)
    # A worker needs a long enough stretch from each of its copies to estimate advantages.
    copies = max(1, min(spec.copies, job.steps_per_round // (32 * max(1, workers))))
    given: dict[str, object] = {"simulator": problem.simulator, "scaling": problem.scaling}
    given["teacher"] = problem.simulator.task.teacher if train.teacher_weight else None
    return (
        PPOConfig()
        .environment(ScaledEnvironment, env_config=given, normalize_actions=False, disable_env_checking=True)
        .env_runners(num_env_runners=workers, num_envs_per_env_runner=copies, sample_timeout_s=None)
        .learners(num_gpus_per_learner=int(device.type == "cuda"), local_gpu_idx=device.index or 0)
        .learners(learner_class=ppo_module.Learner, learner_config_dict={"teacher_weight": train.teacher_weight})
        .training(
            lr=train.actor_learning_rate,
            gamma=train.discount,
            kl_coeff=train.kl_coefficient,
            num_epochs=train.passes,
            entropy_coeff=train.entropy_weight,
            minibatch_size=train.batch_size,
            train_batch_size_per_learner=job.steps_per_round,
            lambda_=train.gae_lambda,
            clip_param=train.clip_range,
            grad_clip=train.gradient_clip,
            # RLlib's own 10 stops the value network learning whenever it is far off.
            vf_clip_param=train.value_clip or math.inf,
        )
        .rl_module(rl_module_spec=module)
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(seed=seed, log_level="ERROR", log_sys_usage=False)
    )
