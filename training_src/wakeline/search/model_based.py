"""Does the search's work in the picking model: the laws, a trim for the best of them, and refining a
learner's leader.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.clock import Deadline, shares_done
from wakeline.compute.device import CPU, on_device
from wakeline.compute.networks import Layers
from wakeline.exporting.candidate import Network
from wakeline.plant.ensemble import Ensemble
from wakeline.policies.controller import Controller, Trim
from wakeline.policies.laws.logged import law_of
from wakeline.policies.laws.pid import BatchedPid
from wakeline.search.halving import SearchTask
from wakeline.search.retuning import retune
from wakeline.search.rollout_optimizer import RolloutOptimizer
from wakeline.training.candidates import CandidateState
from wakeline.training.problem import Problem
from wakeline_core.job.spec import TrainSpec

HORIZON = 40  # Steps of a rollout. A slow plant gets up to four times as many.
SHORT_HORIZON = 24  # Where nothing answers late, or each choice needs a replay of its own, more updates gain more.
FALLING_HORIZON = 80  # Where the process can end: a fall begins long before it shows.
ACTOR_RATE, TRIM_RATE = 2e-3, 3e-3  # High, since a round has only about a hundred updates.
ENSEMBLE_RATE = 2e-4  # In a curved plant, an actor may move only by a part of the logged noise.
# One of these updates costs about as much as forty of CQL's, so a round takes about as long as a full training.
TRAINING_UPDATES_PER_UPDATE, MOST_UPDATES, MOST_ROUNDS = 40, 2000, 6
TRIM_GAIN_FACTORS = (1.0, 1.1, 1 / 1.1, 1.05, 1 / 1.05)  # Factors on the plant's gain, for a margin.


def tune_laws(problem: Problem, states: Sequence[CandidateState], deadline: Deadline) -> list[CandidateState]:
    """Returns the logged laws, retuned, and retuned with more terms. One with nothing to add comes back unrated."""
    assert problem.law_space
    made, laws = [problem.with_laws(states[0].candidate, problem.law_space.laws)], problem.law_space.laws
    for state, extended in zip(states[1:], (False, True), strict=True):
        arguments = (
            problem.simulation,
            problem.interface,
            problem.law_space,
            laws,
            extended,
            problem.resolution,
            deadline,
        )
        tuned = None if extended and deadline.has_passed else retune(*arguments)
        made.append(problem.with_laws(state.candidate, tuned) if tuned else state)
        laws = tuned or laws
    return made


def trim_law(spec: TrainSpec, problem: Problem, task: SearchTask, deadline: Deadline) -> CandidateState:
    """The task's candidate holds its parent's laws. The trim starts at rest, so training starts from their return."""
    (state,) = task.outcomes
    laws, interface, replay = state.laws, problem.interface, problem.simulation.replay
    assert laws and problem.law_space
    device, scaling = replay.table.device, problem.scaling
    law = on_device(law_of([laws], interface), device)
    assert isinstance(law, BatchedPid)
    mean, scale = (
        torch.tensor(part, dtype=torch.float32, device=device) for part in (scaling.state_mean, scaling.state_scale)
    )
    errors = torch.tensor(problem.law_space.errors, dtype=torch.float32, device=device)
    to_error = torch.zeros(len(mean), interface.actions, device=device)
    to_error[: interface.states] = (law.wiring.set_point - law.wiring.measurement) / errors
    view, offset = (
        torch.cat([torch.diag(1 / scale), to_error], dim=1),
        torch.cat([-mean / scale, law.wiring.target.flatten() / errors]),
    )
    free = torch.tensor(problem.law_space.free).float()
    steers, choices = (
        errors if problem.simulation.constraints else None,
        interface.switching.choices if interface.switching else None,
    )
    size = replay.units[1, interface.states :]
    trim = on_device(Trim([], view, offset, size, free, steers, choices), CPU).at_rest(on_device(law, CPU), spec.seed)
    trim = on_device(trim, device)

    def build(layers: Layers) -> Controller:
        return Controller(interface, law, trim._replace(layers=layers))

    simulation = problem.simulation.with_gain_factors(TRIM_GAIN_FACTORS)
    rollouts = RolloutOptimizer(simulation, build, trim.layers, problem.horizon(HORIZON), spec.seed)
    step = rollouts.step(scaling.reward_scale)
    rate = TRIM_RATE * (3 if interface.switching else 1)  # Scores have far to go before a choice changes.
    layers = _in_rounds(spec, problem, rollouts, step, rate, task, deadline)
    return problem.with_laws(state.candidate, laws, build(layers).trim)


def refine(spec: TrainSpec, problem: Problem, task: SearchTask, deadline: Deadline) -> CandidateState:
    """The task's candidate holds its parent's weights. Its actor is improved, and its critics stay as they are."""
    (state,) = task.outcomes
    assert state.weights
    parent = [layer.to(problem.transitions.table.device) for layer in state.weights.actor]
    replay, head = problem.simulation.replay, state.weights.architecture.head
    if problem.config.discrete:
        steps = SHORT_HORIZON
    elif isinstance(replay, Ensemble):
        steps = FALLING_HORIZON if replay.model.can_end else HORIZON
    elif replay.model.dynamics.reach:
        steps = HORIZON
    else:
        steps = (
            SHORT_HORIZON if task.stage else 2 * SHORT_HORIZON
        )  # At first it has yet to find the moves that pay late.
    rollouts = RolloutOptimizer(problem.simulation, problem.controller, parent, problem.horizon(steps), spec.seed)

    def drift() -> Tensor:
        """The log deviations earn nothing here, so they are held to the parent's."""
        inputs = problem.transitions.sample(128, rollouts.generator).state
        heads = head(rollouts.optimiser.parameters, inputs) - head(parent, inputs)
        return 0.01 * heads.chunk(2, dim=-1)[1].square().mean()

    step = rollouts.step(problem.scaling.reward_scale, *[drift] * (not problem.config.discrete))
    if isinstance(replay, Ensemble) and not problem.config.discrete:
        rate = ACTOR_RATE * (ENSEMBLE_RATE / ACTOR_RATE) ** replay.curvature
    else:
        rate = ACTOR_RATE * task.pace
    actor = _in_rounds(spec, problem, rollouts, step, rate, task, deadline)
    network = Network(state.weights._replace(actor=[layer.cpu() for layer in actor]))
    return problem.rated(CandidateState(state.candidate, network), problem.controller(actor))


def _in_rounds(
    spec: TrainSpec,
    problem: Problem,
    rollouts: RolloutOptimizer,
    step: Captured[None],
    rate: float,
    task: SearchTask,
    deadline: Deadline,
) -> Layers:
    """Each round ends at rest, early if time is short. While they gain, another follows from the best so far."""
    updates = min(
        spec.training_iterations * spec.updates_per_iteration // TRAINING_UPDATES_PER_UPDATE + 1, MOST_UPDATES
    )
    optimiser, rate_now = rollouts.optimiser, problem.simulation.rater(rollouts.settled, 1)
    best, best_rating = optimiser.values.clone(), task.parents_rating
    # A good law leaves a trim little to find, and its next round finds about a fifth as much again.
    much_to_find = rollouts.settled.actor or problem.interface.switching or problem.simulation.constraints
    updates, expected = (updates, 1.0) if much_to_find else (updates // 2 + 1, 0.2)
    for turn in range(MOST_ROUNDS):
        for update, done in enumerate(shares_done(updates, deadline), 1):
            optimiser.rates.fill_(rate * min(1, update / 5) * (1 - done))
            step()
            task.outcomes[0].candidate.updates += 1
        if deadline.has_passed and not turn:  # It is rated afterwards, and its parent stays a candidate anyway.
            return [layer.detach().clone() for layer in optimiser.parameters]
        rating = rate_now()[0].item()
        gained = rating - best_rating
        if gained > 0:
            best, best_rating = optimiser.values.clone(), rating
        # A round rates badly, however much it has learned, if it ends too near a limit or halfway through a new choice.
        if not deadline.has_passed and (_too_often(problem, rollouts) or (problem.config.mixed and turn < 2)):
            continue
        if deadline.has_passed or not expected * gained > problem.worthwhile(best_rating):
            break
    optimiser.values.copy_(best)
    return [layer.detach().clone() for layer in optimiser.parameters]


def _too_often(problem: Problem, rollouts: RolloutOptimizer) -> bool:
    """Says whether it passes a limit too often in whole scenarios. If so, the rehearsal aims lower from now on."""
    if not (constraints := problem.simulation.constraints):
        return False
    trace = problem.simulation.trace(rollouts.settled)
    shares = (trace.passes * trace.running[..., None]).sum((0, 2)) / trace.running.sum((0, 2))[:, None]
    over = shares.amax(0) > constraints.aims
    rollouts.aims.mul_(torch.where(over, 0.4, 1.0))
    return bool(over.any())
