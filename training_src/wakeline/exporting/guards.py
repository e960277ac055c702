"""Holds the checks around a policy. They are traced with it, so every form of the policy has them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wakeline.exporting.angles import unwrapped
from wakeline.exporting.following import SLOTS, tracked
from wakeline.logs.episodes.history import present_count
from wakeline.plant.sensor_checks import SensorChecks
from wakeline.plant.sensor_limits import ANY_READING
from wakeline.policies.controller import Controller
from wakeline.policies.laws.pid import BatchedPid
from wakeline_core.policy import TRUSTED_SPANS, PolicyInfo

HARMLESS_KICK = 0.15  # Of a valve's range. A load may jump by whatever makes a law's feed-forward move it no further.

Outputs = dict[str, Tensor]


def guarded_width(controller: Controller, checks: SensorChecks) -> int:
    return controller.memory_width + SLOTS * controller.interface.actions + checks.memory_width


def guarded(
    controller: Controller, info: PolicyInfo, checks: SensorChecks, state: Tensor, last_action: Tensor, memory: Tensor
) -> Outputs:
    """Where a reading cannot be trusted, the last action is held, and the controller's own memory is left as it was.

    The hard rules come last, so that they hold whatever is given. Every comparison with NaN is false.
    """
    interface, width, checked_from = controller.interface, controller.memory_width, -checks.memory_width
    memory = torch.where(_all((memory.abs() < ANY_READING).float()), memory, 0.0)
    own, of_valves, of_sensors = memory[..., :width], memory[..., width:checked_from], memory[..., checked_from:]
    started, middle = own[..., :1] > 0.5, (interface.low + interface.high) / 2
    least, most = torch.tensor([info.possible_readings(name) for name in info.actions]).T
    known = (last_action > least).float() * (last_action < most).float() > 0.5
    read = torch.where(known, last_action, torch.where(started, controller.given(own), middle))
    if info.angles:
        state = unwrapped(
            info, state, torch.where(of_sensors[..., :1] > 0.5, checks.last_state(of_sensors), _usual(info))
        )
    valves, sound = tracked(interface, read, controller.given(own), started, of_valves), _sound(controller, info, state)
    state = torch.where(sound > 0.5, state, _usual(info))
    sensors = _for_its_law(checks, controller).step(state, valves.moved_from, of_sensors)

    action, next_own = controller.step(state, valves.moved_from, own)
    in_range = _all(torch.cat([sound, known.float(), (action.abs() < ANY_READING).float()], dim=-1)).float()
    in_range = in_range * _none(sensors.failed).float()
    acts = in_range * _none(sensors.doubted).float() > 0.5
    action = torch.where(acts, action, (valves.held_at + in_range * sensors.back).clamp(interface.low, interface.high))
    action = action if interface.max_change is None else action.clamp(*interface.allowed(interface.possible(read)))
    kept = [own[..., :1], action, own[..., 1 + interface.actions : width - controller.hold_width]]
    if controller.hold_width:  # Someone else may switch while a reading is bad.
        kept.append(controller.holds(next_own))
    next_own = torch.where(acts, next_own, torch.cat(kept, dim=-1))
    remembered = [next_own, valves.memory, torch.where(_all(sound), sensors.memory, of_sensors)]
    return {"action": action, "next_memory": torch.cat(remembered, dim=-1), "in_range": in_range}


def guarded_without_memory(
    answer: Callable[[Tensor], Outputs], controller: Controller | None, info: PolicyInfo, in_a_loop: bool, state: Tensor
) -> Outputs:
    """A state that is no number is replaced by the middle of its logged range.

    In a feedback loop, any bad reading gives the last action if the state holds it, and else the action for the middle.
    """
    state = unwrapped(info, state, None) if info.angles else state
    sound = _sound(controller, info, state)
    in_range, usable = _all(sound), state.abs() < ANY_READING
    if in_a_loop:
        allows = np.isin(info.states, [name for names in info.masks.values() for name in names if name])
        usable = in_range.float() + sound * torch.from_numpy(allows).float() > 0.5
    outputs = answer(torch.where(usable, state, _usual(info)))
    if in_a_loop and not info.masks and (history := int(str(info.logs.get("history", 0)))):
        first = 2 * present_count(len(info.states), len(info.actions), history)
        last_action = state[..., first : first + len(info.actions)]
        low, high = torch.tensor([info.action_min, info.action_max])
        holds = (1 - in_range.float()) * ((last_action - (low + high) / 2).abs() < (high - low) * 0.500001).float()
        outputs["action"] = torch.where(holds > 0.5, last_action.clamp(low, high), outputs["action"])
    return outputs | {"in_range": in_range.float()}


def monitor(checks: SensorChecks, info: PolicyInfo, state: Tensor, last_action: Tensor, memory: Tensor) -> Outputs:
    """Runs the sensor checks by themselves. Where `acts` is 0, their `action` takes the place of the policy's."""
    if info.angles:
        present = {key: getattr(info, key)[: len(checks.low)] for key in ("states", "state_min", "state_max")}
        state = unwrapped(info.model_copy(update=present), state, None)
    failed, doubted, back, memory = checks.step(state, last_action, memory)
    flags = {"in_range": _none(failed).float(), "acts": _none(doubted).float()}
    return {"action": last_action + back, "next_memory": memory} | flags


def _sound(controller: Controller | None, info: PolicyInfo, state: Tensor) -> Tensor:
    """Gives 1 for each state that is a number within its trusted range, and is a known name if it is a category."""
    low, high = torch.tensor(np.array(_trusted_range(controller, info))).float()
    sound = (state > low).float() * (state < high).float()
    if info.categories:
        is_category = torch.from_numpy(np.isin(info.states, list(info.categories))).float()
        known = torch.where(sound > 0.5, state, 0.0)
        sound = sound * ((known - known.round()).abs() * is_category < 1e-3).float()
    return sound


def _usual(info: PolicyInfo) -> Tensor:
    middle = np.add(info.state_min, info.state_max) / 2 if info.state_min else np.zeros(len(info.states))
    return torch.from_numpy(np.where(np.isin(info.states, list(info.categories)), 0, middle)).float()


def _for_its_law(checks: SensorChecks, controller: Controller) -> SensorChecks:
    """A law says what a jump in a load would do. One that would do little may well be a real upset."""
    if not controller.law or controller.actor:
        return checks
    span, kick = controller.interface.high - controller.interface.low, torch.zeros(len(checks.jump))
    if isinstance(controller.law, BatchedPid):
        kick = (controller.law.feed_forward[0].abs() / span.clamp(min=1e-30)).amax(1)
    is_load = controller.law.wiring.measurement.sum(1) == 0
    harmless = (HARMLESS_KICK / kick).clamp(max=ANY_READING) * is_load
    return replace(checks, jump=checks.jump.maximum(harmless), rate=checks.rate.maximum(harmless))


def _none(flags: Tensor) -> Tensor:
    return flags @ torch.ones(int(flags.shape[-1]), 1) < 0.5


def _all(flags: Tensor) -> Tensor:
    return _none(1 - flags)


def _trusted_range(controller: Controller | None, info: PolicyInfo) -> tuple[np.ndarray, np.ndarray]:
    """A state that never moved, such as a fixed set point, has no range to go by.

    A law holds far beyond a quiet log's range, and to freeze it in a real upset would be worse than any bad reading.
    """
    low, high = np.array([info.state_min, info.state_max]) if info.state_min else np.zeros((2, len(info.states)))
    room = np.where(high > low, TRUSTED_SPANS * (high - low), ANY_READING)
    if controller and controller.law and not controller.actor:
        room = np.maximum(room, 2 * np.maximum(-low, high))
    if controller and isinstance(law := controller.law, BatchedPid) and not controller.actor:
        gain, span = law.proportional.abs().flatten(), controller.interface.high - controller.interface.low
        band = torch.where(gain > 0, span / gain, 0) * (law.wiring.measurement + law.wiring.set_point)
        widths = band.amax(1).numpy()
        step = np.append(widths, np.zeros(len(span)))
        room = np.maximum(room, np.append(widths, np.tile(step, controller.interface.history)))
    low, high = low - room, high + room
    for place, state in enumerate(info.states):  # A history holds the earlier actions.
        if (name := state.rpartition("[t-")[0]) in info.actions:
            low[place], high[place] = info.possible_readings(name)
    for state, names in info.categories.items():
        low[info.states.index(state)], high[info.states.index(state)] = -0.5, len(names) - 0.5
    return low, high
