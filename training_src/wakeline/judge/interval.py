"""A policy's gain over the logged controller in the verdict's model, and each source of doubt about it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wakeline.judge.evidence import Evidence, distance_to
from wakeline.judge.statistics import t_quantile
from wakeline.plant.scenarios import Scenarios
from wakeline_core.policy import Actor
from wakeline_core.result import Gain

VISITS = 2048
# Set on the tuning plants of benchmarks/verdicts.py, which also tests them on plants that had no part in that.
SPREAD_FACTOR = 1.5
SHARED_ERROR_SHARE = 0.1  # Of the estimate, for what all the models get wrong alike.
# A step counts as wholly outside the data at this many standard deviations beyond the data's own reach.
FAR_DISTANCE = 1.25


@dataclass(frozen=True)
class Assessment:
    estimate: float
    doubts: dict[str, float]  # Half-widths in reward units, which add as squares.
    outside_share: float  # Of the policy's steps, far from anything in the model's data.
    beyond_share: float  # Of its episodes, in which a state passes all that was logged.
    returns: np.ndarray  # [networks, scenarios]
    in_rival_model: float  # The mean return there.
    forecast_error: float  # For an episode, with its sign.
    states: Tensor  # [visits, states], standardised: a sample of where the policy goes,
    actions: Tensor  # and what it does there.

    @property
    def unknown_share(self) -> float:
        return max(self.outside_share, self.beyond_share)

    @property
    def gain(self) -> Gain:
        return gain_within(self.estimate, self.doubts)


def gain_within(estimate: float, doubts: dict[str, float]) -> Gain:
    half = float(np.linalg.norm(list(doubts.values())))
    return Gain(estimate=estimate, low=estimate - half, high=estimate + half)


@torch.no_grad()
def assess(evidence: Evidence, actor: Actor) -> Assessment:
    scaling, diagnostics, scenarios = evidence.log.scaling, evidence.diagnostics, evidence.simulation.scenarios

    def driver(state: Tensor) -> Tensor:
        return torch.from_numpy(scaling.actions(actor(scaling.logged_states(state[0].numpy())))).float()[None]

    rollouts = evidence.simulation.roll_out(driver, trace=True)
    returns = rollouts.returns[:, 0].numpy()
    estimate, sampling = _gain_and_its_sampling_error(returns.mean(0), scenarios)

    states, actions, present = (torch.stack(part) for part in zip(*rollouts.visited, strict=True))
    # In a small log, the logged controller's own held-out episodes set new records too.
    by_policy, by_chance = (evidence.simulation.envelope.passed(x) for x in (states, scenarios.logged))
    beyond = max(0.0, (present * by_policy).amax(0).mean().item() - by_chance.any(0).float().mean().item())
    states, actions, present = (part.flatten(0, 3) for part in (states, actions, present))
    visits = torch.from_numpy(np.random.default_rng(0).choice(len(present), VISITS, p=_shares(present)))
    states, actions = states[visits], actions[visits]
    distance = distance_to(evidence.seen, torch.cat([states, actions], dim=1))
    # Among many states, a strange action adds little to the distance, so it is also measured alone.
    unfamiliar = evidence.behaviour.unfamiliar(states, actions)
    outside = ((distance - evidence.reach) / FAR_DISTANCE).clamp(0, 1).maximum(unfamiliar).mean().item()

    # The model's error over several steps, where this policy spends its time.
    nearest = torch.cdist(states, evidence.forecasts.start).argmin(1)
    forecast_error = evidence.forecasts.reward_error[nearest].mean().item() * scenarios.weight.sum(0).mean().item()
    unexplained = max(0.0, diagnostics.logged_return_error**2 - diagnostics.logged_return_noise**2) ** 0.5
    at_stake = abs(estimate) + scenarios.every_logged_return.std()
    in_rival = evidence.rival.roll_out(driver).returns.mean().item()
    doubts = {
        "sampling": sampling,
        "model_spread": SPREAD_FACTOR * returns.mean(1).std(ddof=1),
        "models_disagree": abs(in_rival - returns.mean()),
        "logged_return_error": unexplained,
        "multi_step_error": abs(forecast_error),
        "outside_the_data": max(outside, beyond) * at_stake,
        "shared_error": SHARED_ERROR_SHARE * abs(estimate),
    }
    doubts = {name: float(value) for name, value in doubts.items()}
    return Assessment(estimate, doubts, outside, beyond, returns, in_rival, forecast_error, states, actions)


def _shares(weights: Tensor) -> np.ndarray:
    values = weights.double().numpy()
    return values / values.sum()


def _gain_and_its_sampling_error(returns: np.ndarray, scenarios: Scenarios) -> tuple[float, float]:
    """The policy's mean on the held-out scenarios, less the logged mean of all episodes.

    Where the held-out episodes were easier than the rest for the logged controller, they were for the
    policy too; a regression takes that luck out.
    """
    logged, every, count = scenarios.logged_return, scenarios.every_logged_return, len(returns)
    slope = np.clip(np.mean((returns - returns.mean()) * (logged - logged.mean())) / (logged.var() + 1e-30), 0, 1.5)
    gain = returns.mean() - slope * (logged.mean() - every.mean()) - every.mean()
    variance = (returns - slope * logged).var() / max(1, count - 2) + (1 - slope) ** 2 * every.var() / len(every)
    return float(gain), float(t_quantile(max(1, count - 2)) * variance**0.5)
