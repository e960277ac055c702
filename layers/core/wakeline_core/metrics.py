"""The one definition of metric names, their printed line and the regexes that scrape it."""

import json
from collections.abc import Mapping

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

OBJECTIVE_DIRECTIONS = {"estimated_return": "Maximize", "td_mse": "Minimize"}


def metric_definitions() -> list[dict[str, str]]:
    """One group that matches only a number, in syntax that every regex dialect shares."""
    return [{"Name": name, "Regex": f'"{name}": ?(-?[0-9][0-9.eE+-]*)[,}}]'} for name in METRICS]


def metric_line(values: Mapping[str, float]) -> str:
    """A learner prints those it has; continuous CQL has them all."""
    return json.dumps({name: values[name] for name in METRICS if name in values}, allow_nan=False) + "\n"
