"""Holds the one definition of metric names, their printed line and the regexes that scrape it."""

import json
from collections.abc import Mapping, Sequence

# SageMaker's guide allows 20 metric definitions for a tuning job, and these are 20.
METRICS = (
    "training_iteration",
    "iterations_since_restore",
    "timesteps_total",
    "time_total_s",
    "num_grad_updates_lifetime",
    "actor_loss",
    "critic_loss",
    "cql_loss",
    "td_error",
    "td_mse",
    "sum_actor_critic_loss",
    "min_q",
    "mean_q",
    "max_q",
    "validation_mean_q",
    "validation_critic_loss",
    "validation_actor_loss",
    "validation_cql_loss",
    "validation_td_mse",
    "estimated_return",
)

_WITH_A_SIMULATOR = (
    *METRICS[:7],
    "episodes_total",
    "episode_return_mean",
    "episode_return_max",
    "episode_return_min",
    "steps_per_second",
    "validation_return",
    "mean_return",
)
BUFFER_METRICS = (*_WITH_A_SIMULATOR, "td_mse", "mean_q", "exploration", "learning_rate", "buffer_size")
PPO_METRICS = (*_WITH_A_SIMULATOR, "kl_divergence", "entropy", "rollout_hosts")
_PRINTED = dict.fromkeys([*METRICS, *BUFFER_METRICS, *PPO_METRICS, "teacher_loss"])

OBJECTIVE_DIRECTIONS = {"estimated_return": "Maximize", "mean_return": "Maximize"}
OBJECTIVE_DIRECTIONS |= {"td_mse": "Minimize", "validation_actor_loss": "Minimize"}


def metric_definitions(names: Sequence[str] = METRICS) -> list[dict[str, str]]:
    """Returns one group that matches only a number, in syntax that every regex dialect shares."""
    return [{"Name": name, "Regex": f'"{name}": ?(-?[0-9][0-9.eE+-]*)[,}}]'} for name in names]


def metric_line(values: Mapping[str, float]) -> str:
    """A learner prints those it has; offline, continuous CQL has all of METRICS."""
    return json.dumps({name: values[name] for name in _PRINTED if name in values}, allow_nan=False) + "\n"
