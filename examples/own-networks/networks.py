"""An encoder: any module that maps standardised states [batch, states] to [batch, features]."""

import torch
from torch import Tensor, nn


class FourierFeatures(nn.Module):
    """Puts learned waves of the state beside the state itself."""

    def __init__(self, states: int) -> None:
        super().__init__()
        self.phases = nn.Linear(states, 16)

    def forward(self, state: Tensor) -> Tensor:
        phases = self.phases(state)
        return torch.cat([state, phases.sin(), phases.cos()], dim=1)
