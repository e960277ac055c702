"""Small learners and data to test them on. torch and numpy only, so that a bare GPU machine can import it."""

import math
from dataclasses import replace

import torch

from wakeline.compute.networks import flatten
from wakeline.compute.transition_table import TransitionTable
from wakeline.policies.learner import Config, Member
from wakeline.policies.learners.bc import Cloning
from wakeline.policies.learners.cql import CQL, DiscreteCQL
from wakeline.policies.learners.iql import IQL
from wakeline.policies.learners.rebrac import ReBRAC
from wakeline.policies.learners.td3bc import TD3BC

CPU = torch.device("cpu")
SMALL = Config(states=3, actions=2, hidden_units=16, batch_size=32)
LEARNERS = [
    *((kind, SMALL) for kind in (CQL, TD3BC, ReBRAC, IQL, Cloning)),
    *((kind, replace(SMALL, discrete=True)) for kind in (DiscreteCQL, IQL, Cloning)),
    (CQL, replace(SMALL, settings={"lagrange_gap": 0.5})),
    (DiscreteCQL, replace(SMALL, discrete=True, settings={"dueling": True, "double_q": False}, target_every=4)),
]
MEMBERS = [Member(1e-3, 3e-3, 0.1), Member(math.inf, math.inf, 1.0), Member(3e-4, 1e-3, 5.0)]


def random_transitions(device=CPU, discrete=False):
    table = torch.rand(500, 12, generator=torch.Generator().manual_seed(0)) * 2 - 1
    table[:, 9] = table[:, 9] > 0.8
    if discrete:
        table[:, 3:5] = torch.eye(2)[(table[:, 3] > 0).long()]
    return TransitionTable(table.to(device), states=3, actions=2)


def everything(learner, member):
    actor, critics, log_temperature, _ = learner.weights(member)
    return flatten([*actor, *critics, log_temperature])


def trained(learner, updates, captured=False):
    transitions = random_transitions(learner.device, learner.config.discrete)
    update = learner.captured_update(transitions) if captured else lambda: learner.update(transitions)
    for _ in range(updates):
        update()
    assert not captured or getattr(update, "replaying", learner.device.type == "cpu")  # A delayed actor has two.
    return learner
