"""Holds the checks around a policy with a memory. They are traced with it, so every form of the policy has them."""

import numpy as np
import torch
from torch import Tensor

from wakeline.policies.controller import Controller
from wakeline.policies.laws.pid import BatchedPid
from wakeline_core.policy import PolicyInfo

TRUSTED_SPANS = 5  # A reading further than this beyond its logged range is taken for a fault.
_ANY_READING = 1e30  # Finite, so that source code can spell it.


def guarded(
    controller: Controller, info: PolicyInfo, state: Tensor, last_action: Tensor, memory: Tensor
) -> dict[str, Tensor]:
    """Where a reading cannot be trusted, the last action is held, and the memory is left as it was.

    The hard rules come last, so that they hold whatever is given. Every comparison with NaN is false.
    """
    interface, (low, high) = controller.interface, torch.tensor(np.array(_trusted_range(controller, info))).float()
    whole = _all((memory.abs() < _ANY_READING).float())
    memory = torch.where(whole, memory, 0.0)
    known, middle = last_action.abs() < _ANY_READING, (interface.low + interface.high) / 2
    applied = torch.where(known, last_action, torch.where(memory[..., :1] > 0.5, controller.given(memory), middle))
    applied, sound = interface.possible(applied), (state > low).float() * (state < high).float()
    if info.categories:
        is_category = torch.from_numpy(np.isin(info.states, list(info.categories))).float()
        sound = sound * ((state - state.round()).abs() * is_category < 1e-3).float()
    action, next_memory = controller.step(state, applied, memory)
    in_range = _all(torch.cat([sound, known.float(), (action.abs() < _ANY_READING).float()], dim=-1))
    kept = memory
    if controller.hold_width:  # Someone else may switch while a reading is bad.
        kept = torch.cat([memory[..., : -controller.hold_width], controller.holds(next_memory)], dim=-1)
    action = torch.where(in_range, action, applied)
    action = action if interface.max_change is None else action.clamp(*interface.allowed(applied))
    return {"action": action, "next_memory": torch.where(in_range, next_memory, kept), "in_range": in_range.float()}


def _all(flags: Tensor) -> Tensor:
    return (1 - flags) @ torch.ones(int(flags.shape[-1]), 1) < 0.5


def _trusted_range(controller: Controller, info: PolicyInfo) -> tuple[np.ndarray, np.ndarray]:
    """A state that never moved, such as a fixed set point, has no range to go by.

    A law holds far beyond a quiet log's range, and to freeze it in a real upset would be worse than any bad reading.
    """
    low, high = np.array(info.state_min), np.array(info.state_max)
    room = np.where(high > low, TRUSTED_SPANS * (high - low), _ANY_READING)
    if controller.law and not controller.actor:
        room = np.maximum(room, 2 * np.maximum(-low, high))
    if isinstance(law := controller.law, BatchedPid) and not controller.actor:
        gain, span = law.proportional.abs().flatten(), controller.interface.high - controller.interface.low
        band = torch.where(gain > 0, span / gain, 0) * (law.wiring.measurement + law.wiring.set_point)
        room = np.maximum(room, band.amax(1).numpy())
    low, high = low - room, high + room
    for state, names in info.categories.items():
        low[info.states.index(state)], high[info.states.index(state)] = -0.5, len(names) - 0.5
    return low, high
