"""Wakeline and its peers behind one interface. Each imports its library only in the environment that has it."""

import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

ROOT = Path(__file__).parents[1]
# Where `make peers` installs them.
PEER_PYTHONS = {name: ROOT / ".cache" / name / "bin/python" for name in ("d3rlpy", "rllib", "sb3", "jax-corl")}
QUIET_PEERS = {"RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}


class Transitions(NamedTuple):
    state: np.ndarray
    action: np.ndarray  # From -1 to 1.
    reward: np.ndarray
    next_state: np.ndarray
    last: np.ndarray  # Of an episode that a time limit cut.
    terminal: np.ndarray


@dataclass(frozen=True)
class Sizes:
    batch: int
    hidden: int
    sampled_actions: int


SMALL, LARGE = Sizes(128, 64, 2), Sizes(256, 256, 10)


class Trainer(NamedTuple):
    update: Callable[[], object]  # Samples a batch, and takes one gradient step.
    act: Callable[[np.ndarray], np.ndarray] | None = None


def peer_python(library: str) -> str:
    return str(PEER_PYTHONS[library]) if PEER_PYTHONS[library].exists() else sys.executable


def peer_environment(threads: int) -> dict[str, str]:
    return os.environ | QUIET_PEERS | {"OMP_NUM_THREADS": str(threads)}


def d3rlpy_trainer(algorithm: str, sizes: Sizes | None, log: Transitions, device: str, lean: bool) -> Trainer:
    """With no `sizes`, its defaults. `lean` leaves out the work that Wakeline's update does not do."""
    import d3rlpy

    settings: dict[str, object] = {"compile_graph": device == "cuda"}
    if not lean:
        settings["observation_scaler"] = d3rlpy.preprocessing.StandardObservationScaler()
    if sizes:
        network = d3rlpy.models.VectorEncoderFactory([sizes.hidden] * 2)
        settings |= {"actor_encoder_factory": network, "critic_encoder_factory": network, "batch_size": sizes.batch}
        settings |= {"cql": {"n_action_samples": sizes.sampled_actions}, "iql": {"value_encoder_factory": network}}.get(
            algorithm, {}
        )
    if lean and algorithm == "cql":
        settings["alpha_learning_rate"] = 0.0
    configs = {"cql": d3rlpy.algos.CQLConfig, "iql": d3rlpy.algos.IQLConfig, "td3bc": d3rlpy.algos.TD3PlusBCConfig}
    learner = configs[algorithm](**settings).create(device=f"{device}:0")
    dataset = d3rlpy.dataset.MDPDataset(log.state, log.action, log.reward, log.terminal, timeouts=log.last)
    if scaler := learner.observation_scaler:
        scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)
    learner.build_with_dataset(dataset)
    return Trainer(lambda: learner.update(dataset.sample_transition_batch(learner.batch_size)), learner.predict)


def rllib_trainer(sizes: Sizes | None, log: Transitions, device: str, lean: bool) -> Trainer:
    """Its CQL learner, fed from memory. That spares it a cluster and Ray Data, which `algo.train()` would add."""
    import gymnasium as gym
    from ray.rllib.algorithms.cql import CQLConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.policy.sample_batch import SampleBatch

    class Dummy(gym.Env):
        """RLlib refuses a job with no environment. This one is never stepped."""

        observation_space = gym.spaces.Box(-np.inf, np.inf, log.state.shape[1:])
        action_space = gym.spaces.Box(-1, 1, log.action.shape[1:])

    config = CQLConfig().environment(Dummy).training(lr=None).learners(num_gpus_per_learner=int(device == "cuda"))
    if sizes:
        config.training(train_batch_size_per_learner=sizes.batch, num_actions=sizes.sampled_actions)
        config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[sizes.hidden] * 2, fcnet_activation="relu"))
    if lean:
        config.training(bc_iters=0)
    learner = config.build_learner(spaces={"default_policy": (Dummy.observation_space, Dummy.action_space)})
    module, random = learner.module["default_policy"], np.random.default_rng(0)
    drawn = itertools.count(step=config.train_batch_size_per_learner)
    mean, deviation = (0, 1) if lean else (log.state.mean(0), log.state.std(0))
    columns = {
        "obs": (log.state - mean) / deviation,
        "actions": log.action,
        "rewards": log.reward,
        "new_obs": (log.next_state - mean) / deviation,
        "terminateds": log.terminal,
    }

    def update() -> object:
        rows = random.integers(len(log.last), size=config.train_batch_size_per_learner)
        batch = SampleBatch({name: column[rows] for name, column in columns.items()}).as_multi_agent()
        return learner.update(batch=batch, timesteps={"num_env_steps_sampled_lifetime": next(drawn)})

    def act(state: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            head = module.forward_inference({"obs": torch.from_numpy((state - mean) / deviation)})
        return head["action_dist_inputs"].chunk(2, dim=-1)[0].tanh().numpy()

    return Trainer(update, act)
