"""A model of the logged controller: what it tends to do in a state, and how much it varies."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wakeline.compute.networks import Layers, forward
from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.policies.learners.cloning import Cloning
from wakeline.policies.learners.population import Config, Member, act

NOTICEABLE = 0.1  # A twentieth of an action's range.
_NEIGHBOURS = 256
_NEVER_CHOSEN = 0.01  # Of an even share.


@dataclass(frozen=True)
class Behaviour:
    actor: Layers
    discrete: bool
    widest_departure: Tensor | None = None  # For each continuous action, but for the rarest.

    def usual(self, state: Tensor) -> Tensor:
        """[rows, states] to the mean action, which for discrete ones is each choice's probability."""
        return forward(self.actor, state[None])[0].softmax(-1) if self.discrete else act(self.actor, state[None])[0]

    def excitation(self, state: Tensor, action: Tensor) -> Tensor:
        """For each action column (one for a discrete choice), the share of rows that depart from the usual."""
        usual = self.usual(state)
        if self.discrete:
            return 1 - (usual * action).sum(-1).mean(0, keepdim=True)
        return ((action - usual).abs() > NOTICEABLE).float().mean(0)

    def unfamiliar(self, state: Tensor, action: Tensor) -> Tensor:
        """For each row, 0 if the controller ever departed so far from the usual, up to 1 at three times that."""
        if self.widest_departure is None:
            return ((self.usual(state) * action).sum(-1) < _NEVER_CHOSEN / action.shape[1]).float()
        return (((action - self.usual(state)).abs() / self.widest_departure - 1) / 2).clamp(0, 1).amax(1)

    def sample(self, state: Tensor, logged: Batch, generator: torch.Generator) -> Tensor:
        """An action as the controller might have taken it, departing as it did in a nearby logged state."""
        usual = self.usual(state)
        if self.discrete:
            return torch.zeros_like(usual).scatter_(1, torch.multinomial(usual, 1, generator=generator), 1.0)
        rows = torch.randint(len(logged.state), (_NEIGHBOURS,), generator=generator)
        departure = logged.action[rows] - self.usual(logged.state[rows])
        return (usual + departure[torch.cdist(state, logged.state[rows]).argmin(1)]).clamp(-1, 1)


def fit_behaviour(transitions: TransitionTable, discrete: bool, updates: int) -> Behaviour:
    config = Config(transitions.states, transitions.actions, discrete, batch_size=256)
    clone = Cloning(config, [Member(5e-3, 0, 0)], seed=0, device=torch.device("cpu"))
    update = clone.captured_update(transitions)
    for _ in range(updates):
        update()
    # The slow copy has averaged out the last steps' noise.
    behaviour, logged = Behaviour([layer.clone() for layer in clone.target_actor], discrete), transitions.some(4096)
    if discrete:
        return behaviour
    widest = (logged.action - behaviour.usual(logged.state)).abs().quantile(0.995, dim=0)
    return replace(behaviour, widest_departure=widest.clamp(min=NOTICEABLE / 10))
