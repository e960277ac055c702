"""Holds the controllers that write a process's log, as a plant's own would. They share no code with Wakeline's laws."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from wakeline.simulators.processes.process import MIDDLE, Operator


@dataclass
class Pid:
    """This is a PID in the ideal form, with the derivative on the measurement, and no integration into a limit. Times
    are in steps.

    Each setting is one number, one for each loop, or [runs, loops].
    """

    gain: ArrayLike
    integral_time: ArrayLike
    derivative_time: ArrayLike = 0.0
    feed_forward: ArrayLike = 0.0
    _integral: np.ndarray = field(init=False, default_factory=lambda: np.full((), MIDDLE))
    _before: tuple[np.ndarray, np.ndarray] | None = field(init=False, default=None)

    def __call__(self, state: np.ndarray, last_action: np.ndarray, coming_upset: np.ndarray) -> np.ndarray:
        loops, gain = last_action.shape[1], np.asarray(self.gain)
        measurement, error = state[:, :loops], state[:, loops : 2 * loops] - state[:, :loops]
        earlier, asked = self._before or (measurement, last_action)
        load = (state[:, 2 * loops :] - MIDDLE).sum(axis=1, keepdims=True)
        prompt = gain * (error - self.derivative_time * (measurement - earlier)) + self.feed_forward * load
        integral, step = self._integral + last_action - asked, gain * error / self.integral_time  # It tracks.
        room = np.clip(integral + prompt + step, 0, 100) - integral - prompt
        self._integral = integral + np.clip(room, np.minimum(step, 0), np.maximum(step, 0))
        action = np.clip(self._integral + prompt, 0, 100)
        self._before = measurement, action
        return action


@dataclass
class Thermostat:
    """It is on where the measurement is this far below the set point, and off where it is that far above."""

    below: ArrayLike
    above: ArrayLike

    def __call__(self, state: np.ndarray, last_action: np.ndarray, coming_upset: np.ndarray) -> np.ndarray:
        error = state[:, 1:2] - state[:, :1]
        return np.where(error > self.below, 100.0, np.where(-error > self.above, 0.0, last_action))


@dataclass
class WithOffset:
    """Someone adds to the controller's output: a share of the upset that they see coming, and a random test signal."""

    controller: Operator
    foresight: float = 0.0
    dither: float = 0.0
    _random: np.random.Generator = field(init=False, default_factory=lambda: np.random.default_rng(0))
    _asked: np.ndarray | None = field(init=False, default=None)

    def __call__(self, state: np.ndarray, last_action: np.ndarray, coming_upset: np.ndarray) -> np.ndarray:
        self._asked = self.controller(state, last_action if self._asked is None else self._asked, coming_upset)
        return self._asked - self.foresight * coming_upset + self.dither * self._random.normal(size=last_action.shape)
