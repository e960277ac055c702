"""Checks each reading against the ones before it: whether it could have got there, and whether it answers the valve.

It needs no clock, and uses only what source code can spell, so that it is traced into a policy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SMOOTHING = 0.25  # Of a reading, for the test of whether it only flickers.
CENTRING = 0.1  # Of a band, towards the signal in each step.
ABRUPT = 4  # In bands. No noise reaches so far.
HURRY = 4  # Further steps of patience that are used up in each step.


class Rest(NamedTuple):
    """Follows a signal that stays within a band, and what the valves should have done to it meanwhile."""

    level: Tensor
    drive: Tensor  # When the rest began.
    expected: Tensor  # The change since then, as if there were no dead time.

    def continued(self, signal: Tensor, drive: Tensor, rests: Tensor, answers: "Answers") -> "Rest":
        expected = torch.where(rests, _both(answers.kept) * self.expected + (drive - self.drive), 0.0)
        # Early in a rest the band is centred on the signal, or noise would soon carry that over its edge.
        level = self.level + (signal - self.level) * CENTRING * (expected.abs() < answers.enough / 4).float()
        return Rest(torch.where(rests, level, signal), torch.where(rests, self.drive, drive), expected)


class Answers(NamedTuple):
    """Holds a first-order model of each loop, and how long its measurement may rest.

    The last three have an entry for each loop's reading itself, and then for each one's smoothed reading.
    """

    measurement: Tensor  # [states, loops]
    set_point: Tensor
    target: Tensor
    valve: Tensor  # [actions, loops]
    slopes: Tensor  # [states + actions, loops]: a measurement's change in a step, for a unit of each.
    kept: Tensor  # Of a change, from one step to the next.
    fading: Tensor  # Likewise, of the room that a move of the valve gives the reading.
    held_rows: Tensor  # Between an analyser's readings.
    dead_time: Tensor  # And as long again as a live reading rests in the log.
    patience: Tensor  # The steps that a flickering reading is given to move, with the valve held still.
    digit: Tensor
    retreat: Tensor  # The steps from when the valve starts back until the alarm.
    band: Tensor
    enough: Tensor  # An expected change that no live reading misses.

    def error(self, state: Tensor) -> Tensor:
        return state @ (self.set_point - self.measurement) + self.target


class Checked(NamedTuple):
    failed: Tensor  # [..., checks]: 1 for each that fails.
    doubted: Tensor  # Likewise, where the policy is to wait until a reading shows that it is alive.
    back: Tensor  # [..., actions]: how far each is to move while it waits.
    memory: Tensor


@dataclass(frozen=True)
class SensorChecks:
    """Each tensor has an entry for each state."""

    low: Tensor  # As logged.
    high: Tensor
    jump: Tensor  # How far a reading may be from where its earlier ones lead.
    rate: Tensor  # How fast it may go on moving, with no help from the valve.
    answers: Answers | None

    @property
    def _widths(self) -> list[int]:
        loops = len(self.answers.target) if self.answers else 0
        return [1, len(self.low), len(self.low), *([loops] * 5 + [2 * loops] * 5 if loops else [])]

    @property
    def memory_width(self) -> int:
        return sum(self._widths)

    def last_state(self, memory: Tensor) -> Tensor:
        return memory[..., sum(self._widths[:2]) : sum(self._widths[:3])]

    def step(self, state: Tensor, applied: Tensor, memory: Tensor) -> Checked:
        ends = np.cumsum(self._widths).tolist()
        flag, anchor, before, *own = (memory[..., start:end] for start, end in zip([0, *ends], ends, strict=False))
        started, nearest = flag > 0.5, state.clamp(self.low, self.high)
        rise = fall = 0 * state
        silent, doubted, back = [], 0 * flag, 0 * applied
        if answers := self.answers:
            drive = torch.cat([state, applied], dim=-1) @ answers.slopes
            pushes = _pushes(answers, drive, started, *own[:3])
            rise, fall = ((2 * answers.held_rows * push) @ answers.measurement.T for push in pushes[1:])
            astray = ((state - nearest) @ answers.measurement).abs().minimum(answers.error(state).abs())
            far = (astray > self.jump @ answers.measurement).float()
            frozen, doubted, back, rests = _unanswered(answers, state, applied, drive, started, far, *own[3:])
            silent, own = [frozen], [*pushes, rests]
        anchor = torch.where(started, anchor, state)
        gap = state - anchor
        jumped = (gap > self.jump + rise).float() + (-gap > self.jump + fall).float()
        followed = gap.clamp(-(self.rate + fall), self.rate + rise)
        # After a jump, only a reading that moves, and lies where the log has been, wins trust back.
        is_plausible = ((state - before).abs() > 0).float() * (1 - ((state - nearest).abs() > 0).float())
        regained = (nearest - anchor).clamp(-self.rate, self.rate) * is_plausible
        anchor = anchor + torch.where(jumped > 0.5, regained, followed)
        memory = torch.cat([torch.ones_like(flag), anchor, state, *own], dim=-1)
        return Checked(torch.cat([jumped, *silent], dim=-1), doubted, back, memory)


def _pushes(answers: Answers, drive: Tensor, started: Tensor, usual: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
    """Returns the usual drive, and how hard the valves have lately pushed each measurement up and down."""
    push = torch.where(started, drive - usual, 0.0)
    return [
        drive - answers.fading * push,
        torch.maximum(push, answers.fading * up),
        torch.maximum(-push, answers.fading * down),
    ]


def _unanswered(
    answers: Answers, state: Tensor, applied: Tensor, drive: Tensor, started: Tensor, far: Tensor, *memory: Tensor
) -> Checked:
    """Finds the readings that rest, off their set points, while the valve travels. `far` ones need no travel for that.

    One that still flickers may be stuck, or may be held there by a load that ramps. With the valve held still, such a
    load moves it, so the policy first waits. Before either fails, the valve goes back to where it was last answered.
    """
    smooth, unproven, *parts, opening, overdue = memory
    loops, reading, rest = len(answers.target), state @ answers.measurement, Rest(*parts)
    # After a step the rest begins at once, before the valve has gone anywhere.
    is_gradual = ((reading - smooth).abs() < ABRUPT * answers.band[loops:]).float() * started.float() > 0.5
    smooth = torch.where(is_gradual, smooth + SMOOTHING * (reading - smooth), reading)
    signal, error, valve = _both(reading, smooth), answers.error(state), _both(applied @ answers.valve)
    rests = (1 - ((signal - rest.level).abs() > answers.band).float()) * started.float() > 0.5
    rest, opening = rest.continued(signal, _both(drive), rests, answers), torch.where(rests, opening, valve)
    is_off = _both(error, error + reading - smooth).abs() > _both(answers.digit / 2, answers.band[loops:])
    unproven = torch.where(started, unproven * rests.float()[..., loops:], far)
    far, dead_time = _both(far, 0 * far), _both(answers.dead_time)
    is_due = (rest.expected.abs() > answers.enough).float() * is_off.float() + far
    counts = rests.float() * (is_due + (overdue > dead_time + 0.5).float()) > 0.5
    # A first reading far from the log has to move at once: a wire may have been broken all along.
    first = (dead_time + answers.retreat) * far
    # No ramp calls for twice the travel that it takes to raise a doubt, so then there is less need to wait.
    is_plain = (rest.expected.abs() > 2 * answers.enough).float() * (overdue > dead_time).float()
    hurry = is_plain * (overdue < dead_time + _both(0 * answers.patience, answers.patience)).float() * HURRY
    overdue = torch.where(started, torch.where(counts, overdue + 1 + hurry, 0.0), first)
    late = (overdue - dead_time) * started.float()
    given_up = late - _both(0 * answers.patience, answers.patience)
    failed = (given_up > answers.retreat + 0.5).float()
    retreats = (given_up > 0.5).float()
    back = ((opening - valve) * retreats) @ _both(answers.valve).T / (retreats @ _both(answers.valve).T).clamp(min=1)
    # One that flickers there gets no more of the valve than it takes to show that it answers.
    doubted = (late > 0.5).float() + (overdue > 0.5).float() * _both(0 * unproven, unproven)
    return Checked(failed, doubted, back, torch.cat([smooth, unproven, *rest, opening, overdue], dim=-1))


def _both(exact: Tensor, smoothed: Tensor | None = None) -> Tensor:
    return torch.cat([exact, exact if smoothed is None else smoothed], dim=-1)
