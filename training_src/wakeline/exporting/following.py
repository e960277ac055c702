"""Tells a valve that follows the policy, with an offset or in coarse steps, from one that someone else moves.

A policy moves the action that was applied. If it took each reading of that as it came, it would add the offset again at
every step, and lose every move that is rounded away.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wakeline.policies.interface import PolicyInterface

SLOTS = 3  # Of memory, for each action.
COARSEST, LARGEST_OFFSET = 0.01, 0.05  # Of an action's range: a valve's step, and a feedback's offset.
HALF = 0.55  # With room for float32.
PROOF_STEPS = 8  # Of following with one offset, which another controller does not do by chance.


class Tracked(NamedTuple):
    moved_from: Tensor
    held_at: Tensor
    memory: Tensor


def tracked(interface: PolicyInterface, read: Tensor, given: Tensor, started: Tensor, memory: Tensor) -> Tracked:
    """`given` is the policy's last output, and `read` is what it is told was applied."""
    before, offset, streak = (memory[..., n * interface.actions : (n + 1) * interface.actions] for n in range(SLOTS))
    span = (interface.high - interface.low) * interface.is_continuous
    gap, move = read - given, torch.where(started, (read - before).abs(), 0.0)
    moved, close = move > 0, (gap.abs() < LARGEST_OFFSET * span).float() * started.float()
    # A valve that moves must do much as it was told. One that has done so, if roughly, may have a move yet to round up.
    room = torch.where(moved, HALF * torch.maximum(move, offset.abs()), HALF * COARSEST * span * streak.clamp(max=1))
    as_before, rounded = ((gap - offset).abs() < room).float(), (gap.abs() < HALF * move).float()
    follows = (as_before + rounded) * close > 0.5
    offset = torch.where(as_before > 0.5, offset, gap.clamp(-move, move) * (1 - rounded))
    streak = (streak + moved.float() * (gap.abs() > 0).float()).clamp(max=PROOF_STEPS) * follows.float()
    possible = interface.possible(read)
    return Tracked(
        torch.where(follows, given, possible),
        torch.where(streak * (offset.abs() > 0).float() > PROOF_STEPS - 0.5, given, possible),
        torch.cat([read, offset, streak], dim=-1),
    )
