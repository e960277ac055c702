"""How good the pick of `wakeline tune` is, beside the best candidate and what other methods would pick.

Each log has room for improvement and varied actions. The search runs with its defaults; only afterwards is
each candidate scored in the simulator.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from ground_truth import Log
from searching import searched_and_written
from wakeline import Policy, load_job
from wakeline.compute.capture import Captured
from wakeline.compute.networks import flatten, forward, initial_layers, views
from wakeline.compute.optimiser import FlatAdam
from wakeline.plant.scaled_log import ScaledLog
from wakeline.training.candidates import CandidateState, exported

PLANTS = ("cart-pole", "room", "reactor", "warehouse", "two-tanks", "server-pool", "shower")
SKILL, NOISE, EPISODES = 0.3, 0.4, 150
FQE_UPDATES, FQE_BATCH = 1500, 128


def fitted_q_values(outcomes: list[CandidateState], log: ScaledLog) -> torch.Tensor:
    """Each candidate's value at the logged starts, by fitted Q evaluation with a 2x64 network."""
    count, transitions, generator = len(outcomes), log.for_learners(~log.held_out), torch.Generator().manual_seed(0)
    actors = [torch.cat(layers) for layers in zip(*(outcome.weights.actor for outcome in outcomes), strict=True)]
    optimiser = FlatAdam(
        initial_layers([transitions.states + transitions.actions, 64, 64, 1], count, generator), torch.device("cpu")
    )
    optimiser.rates.fill_(2e-3)
    slow, act = flatten(optimiser.parameters).detach(), outcomes[0].weights.architecture.act

    def own_value(critics: list[torch.Tensor], state: torch.Tensor) -> torch.Tensor:
        state = state.expand(count, -1, -1)
        return forward(critics, torch.cat([state, act(actors, state)], dim=2))[..., 0]

    def update() -> None:
        batch = transitions.sample(FQE_BATCH, generator)
        next_value = own_value(views(slow, optimiser.parameters), batch.next_state)
        target = batch.reward + log.scaling.discount * (1 - batch.terminal) * next_value
        q = forward(optimiser.parameters, torch.cat([batch.state, batch.action], dim=1).expand(count, -1, -1))[..., 0]
        optimiser.minimise((q - target).square().mean(1).sum())
        slow.lerp_(optimiser.values, 0.05)

    step = Captured(update, torch.device("cpu"))
    for _ in range(FQE_UPDATES):
        step()
    starts = torch.from_numpy(np.unique(log.dataset.transitions.episode, return_index=True)[1])
    return own_value(views(slow, optimiser.parameters), log.transitions.rows(starts).state).mean(1)


def scores_of(log: Log, settings: list[str]) -> tuple[str, list[float]]:
    def score(policy: Policy) -> float:
        return log.score(log.plant.policy_return(policy.act, 400))

    with tempfile.TemporaryDirectory() as folder:
        job = load_job(log.write(Path(folder)), settings)
        conclusion, result = searched_and_written(job, Path(folder))
        inputs, outcomes = conclusion.inputs, conclusion.outcomes
        figures = [score(Policy(folder))]
    torch.set_num_threads(2)
    scores = {o.candidate.id: score(Policy(exported(o, inputs.log))) for o in outcomes if o.is_rated}
    learners = [outcome for outcome in outcomes if outcome.weights]
    by_td_error = max(learners, key=lambda outcome: outcome.score("td_mse"))
    by_fqe = learners[int(fitted_q_values(learners, inputs.log).nan_to_num(-torch.inf).argmax())]
    figures += [max(scores.values()), scores[by_td_error.candidate.id], scores[by_fqe.candidate.id]]
    picked = next(candidate for candidate in result.candidates if candidate.picked)
    name = picked.algorithm.replace("_", " ") + " refined" * bool(picked.settings and picked.refined_from is not None)
    return f"{name}, of {len(scores)} | {result.verdict}", figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=PLANTS)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument("--noise", type=float, default=NOISE, help="The share of random actions.")
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    options = parser.parse_args()
    print("| Plant | Picked | Verdict | The pick | Best candidate | Lowest TD error | Fitted Q evaluation |")
    print("|---" * 7 + "|")
    rows = []
    for plant in options.plants:
        picked, figures = scores_of(
            Log(plant, SKILL, options.noise, EPISODES, options.seed), [f"tune.minutes={options.minutes}", *options.set]
        )
        rows.append(figures)
        print(f"| {plant} | {picked} |", *(f"{figure:.0f} |" for figure in figures), flush=True)
    print("| Mean | | |", *(f"{figure:.0f} |" for figure in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
