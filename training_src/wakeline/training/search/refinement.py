"""Improving a trained actor by gradient ascent on short rollouts in the picking model."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.networks import Layers, forward
from wakeline.compute.optimiser import FlatAdam
from wakeline.plant.model import NETWORKS
from wakeline.policies.learners.population import act
from wakeline.training.problem import Problem
from wakeline.training.run import CandidateState
from wakeline_core.job import Job

HORIZON, ROLLOUTS_PER_NETWORK = 25, 24
PEAK_LEARNING_RATE = 2e-3
# One of these updates costs about as much as ten of CQL's, so this is a third of a full training's time.
TRAINING_UPDATES_PER_UPDATE, MOST_UPDATES = 25, 2000


def refine(job: Job, problem: Problem, outcome: CandidateState, should_stop: Callable[[], bool]) -> CandidateState:
    """`outcome` holds its parent's weights. The critics stay as they are."""
    assert outcome.weights
    device, candidate = problem.transitions.table.device, outcome.candidate
    parent = [layer.to(device) for layer in outcome.weights.actor]
    optimiser, generator = FlatAdam(parent, device), torch.Generator(device).manual_seed(job.train.seed)
    training_updates = job.train.training_iterations * job.train.updates_per_iteration
    updates = min(training_updates // TRAINING_UPDATES_PER_UPDATE + 1, MOST_UPDATES)

    def improve() -> None:
        start = problem.transitions.sample(NETWORKS * ROLLOUTS_PER_NETWORK, generator).state[None]
        # The log deviations earn nothing here, so they are held to the parent's.
        drift = (forward(optimiser.parameters, start) - forward(parent, start)).chunk(2, dim=-1)[1].square().mean()
        optimiser.minimise(0.01 * drift - _mean_reward(problem, optimiser.parameters, start, generator))

    step = Captured(improve, device, [generator])
    for update in range(updates):
        optimiser.rates.fill_(PEAK_LEARNING_RATE * (1 - update / updates))
        step()
        candidate.updates += 1
        if should_stop():
            break

    actor = [layer.detach() for layer in optimiser.parameters]
    cautious, spread = (x.item() for x in problem.simulation.rater(functools.partial(act, actor), members=1)())
    if not (optimiser.values.isfinite().all() and abs(cautious) < torch.inf):
        return CandidateState(candidate.model_copy(update={"status": "diverged"}))
    candidate.estimated_return, candidate.model_spread, candidate.kept_at_update = cautious, spread, candidate.updates
    candidate.curve.append((candidate.updates, cautious))
    return CandidateState(candidate, outcome.weights._replace(actor=[layer.to("cpu", copy=True) for layer in actor]))


def _mean_reward(problem: Problem, actor: Layers, start: Tensor, generator: torch.Generator) -> Tensor:
    """For a step, less penalties, in standardised units. External states hold still."""
    simulation, horizon = problem.simulation, min(HORIZON, len(problem.simulation.scenarios.weight))
    rows = torch.randint(
        simulation.residuals.shape[1], (horizon, ROLLOUTS_PER_NETWORK), generator=generator, device=start.device
    )
    state = start = start.view(NETWORKS, ROLLOUTS_PER_NETWORK, -1)
    total, running = start.new_zeros(()), start.new_ones(())
    for noise in simulation.residuals[:, rows].unbind(1):
        action = act(actor, state.flatten(0, 1)[None]).view(NETWORKS, ROLLOUTS_PER_NETWORK, -1)
        state, reward, goes_on = simulation.plant.step(state, action, noise)
        state = torch.where(simulation.external, start, state)
        total = total + running * (reward - simulation.envelope.penalty(state))
        running = running * goes_on
    return total.mean() / horizon / problem.scaling.reward_scale
