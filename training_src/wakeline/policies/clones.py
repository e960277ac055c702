"""Holds a clone of the log that is trained to its end, as a fallback or as another learner's start."""

import math
from dataclasses import replace

import torch

from wakeline.compute.device import seeded
from wakeline.compute.transition_table import TransitionTable
from wakeline.policies.architecture import Weights
from wakeline.policies.learner import Config, Member
from wakeline.policies.learners.bc import Cloning

CLONING_RATE, EPOCHS, FEWEST_UPDATES, MOST_UPDATES = 4e-3, 50, 2000, 8000  # A few seconds' work, whatever the log.
FIRST_LOG_STD, FIRST_TEMPERATURE = -2.0, 0.02  # Small, so that exploring does not undo the clone.


def cloning_updates(config: Config, log: TransitionTable) -> int:
    """Returns the length of a clone's training, for any part of this log. No budget may shorten it.

    With a third of it, a clone of a robot's gait falls over, and a model of the robot does not foresee that.
    """
    return min(max(FEWEST_UPDATES, EPOCHS * len(log) // config.batch_size), MOST_UPDATES)


def cloned(config: Config, transitions: TransitionTable, updates: int, seed: int = 0) -> Weights:
    """Returns a clone whose training owes nothing to a job's rates."""
    config, device = replace(config, schedule="cosine"), transitions.table.device
    learner = Cloning(config, [Member(CLONING_RATE, 0, 0)], seed, device)
    update = learner.captured_update(transitions)
    with seeded(seed):
        for done in range(updates):
            learner.pace(done / updates)
            update()
    return learner.weights(0)


def as_a_start(clone: Weights, config: Config) -> Weights:
    """A clone has learned no spread, so a stochastic actor starts from it with a small one."""
    *hidden, weight, bias = (layer.clone() for layer in clone.actor)
    if not config.discrete:
        weight[..., config.actions :], bias[..., config.actions :] = 0, FIRST_LOG_STD
    temperature = torch.tensor([math.log(FIRST_TEMPERATURE)])
    return clone._replace(actor=[*hidden, weight, bias], critics=[], log_temperature=temperature)
