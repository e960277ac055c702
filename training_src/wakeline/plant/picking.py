"""The simulation that candidates are ranked in. It knows nothing of the held-out episodes."""

import math

import torch
from torch import Tensor

from wakeline.compute.transition_table import Batch
from wakeline.logs.episodes.external import follows_the_actions
from wakeline.logs.episodes.splitting import set_aside
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.model import NETWORKS, PlantModel, fit_plant
from wakeline.plant.rollouts import Simulation
from wakeline.plant.scaled_log import ScaledLog
from wakeline.plant.scenarios import logged_scenarios

VALIDATION_SHARE = 0.12
VALIDATION_ROWS = 2048
SCENARIO_STEPS = 10_000
ENVELOPE_ROWS = 100_000
_PUSH_STEPS = 20


def picking_simulation(log: ScaledLog, updates: int, deadline: float = math.inf) -> Simulation:
    training = log.transitions.take(~log.held_out)
    aside = set_aside(log.segment[~log.held_out], VALIDATION_SHARE)
    validation = training.take(aside).some(VALIDATION_ROWS)
    external = torch.from_numpy(log.dataset.external)
    present = log.dataset.present_states
    plant = fit_plant(training.take(~aside), validation, external, log.history_change(), updates, deadline)
    residuals = plant.residuals(validation)
    if not log.dataset.external_is_declared:
        unmoved = _unmoved(plant, validation, residuals)
        unmoved &= ~torch.from_numpy(follows_the_actions(log.dataset.transitions.take(~log.held_out)))
        # If nothing moves, replaying everything would only hide that from the verdict.
        external = external if (external | unmoved)[:present].all() else external | unmoved
    envelope = OperatingEnvelope.around(
        training.some(ENVELOPE_ROWS), external | (torch.arange(len(external)) >= present)
    )
    return Simulation(plant, logged_scenarios(log, ~log.held_out, SCENARIO_STEPS), residuals, external, envelope)


@torch.no_grad()
def _unmoved(plant: PlantModel, batch: Batch, residuals: Tensor) -> Tensor:
    """States, such as the weather, that two different actions held for many steps move less than chance does."""
    generator = torch.Generator().manual_seed(0)
    ends = []
    for _ in range(2):
        state = batch.state[:256].expand(NETWORKS, -1, -1)
        action = batch.action[torch.randint(len(batch.action), state.shape[1:2], generator=generator)]
        for _ in range(_PUSH_STEPS):
            state, _, _ = plant.step(state, action.expand(NETWORKS, -1, -1))
        ends.append(state.mean(0))
    by_actions = (ends[0] - ends[1]).square().mean(0).sqrt()
    by_chance = residuals.square().mean((0, 1)).sqrt() * _PUSH_STEPS**0.5
    return by_actions < by_chance.clamp(max=1)
