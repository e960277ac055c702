"""What an engineer would use on a closed-loop log in place of Wakeline: a SIMC tuning, or d3rlpy on stacked frames."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.optimize import least_squares
from scipy.signal import lfilter

from loop_truth import Truth
from wakeline.simulators.processes.operators import Pid
from wakeline.simulators.processes.process import MIDDLE, Process, Trend

FRAMES = 8
D3RLPY = Path(__file__).parents[1] / ".cache/d3rlpy/bin/python"
_CHANGE_STEPS = 10  # Fitting changes over a few steps keeps slow loads and quick noise from ruling the fit.


def simc(process: Process, trend: Trend) -> Pid | None:
    """Skogestad's PI rule, with the closed loop's time equal to the dead time, on a first-order fit of each loop."""
    if process.on_off:
        return None
    fits = [_first_order(trend.state[:, :, loop], trend.action[:, :, loop]) for loop in range(process.loops)]
    gain, dead_time, lag = np.transpose(fits)
    return Pid(lag / gain / (2 * dead_time), np.minimum(lag, 8 * dead_time))


def _first_order(measured: np.ndarray, valve: np.ndarray) -> tuple[float, float, float]:
    """The gain, the dead time with the half step of sampling, and the lag. From [steps, runs]."""

    def changes(values: np.ndarray) -> np.ndarray:
        return (values[_CHANGE_STEPS:] - values[:-_CHANGE_STEPS])[40:].ravel()

    def fitted(dead_time: int, lag: float) -> tuple[np.ndarray, float]:
        kept = np.exp(-1 / lag)
        response = changes(lfilter([0] * (dead_time + 1) + [1 - kept], [1, -kept], valve - valve[0], axis=0))
        gain = response @ changes(measured) / (response @ response)
        return changes(measured) - gain * response, gain

    tried = {
        dead: least_squares(lambda log_lag, dead=dead: fitted(dead, np.exp(log_lag[0]))[0], [3.0], bounds=(-1, 8))
        for dead in (*range(10), *range(10, 60, 3))
    }
    dead_time = min(tried, key=lambda dead: tried[dead].cost)
    lag = float(np.exp(tried[dead_time].x[0]))
    return fitted(dead_time, lag)[1], dead_time + 1.5, lag


def _frames(frames: np.ndarray, state: np.ndarray, last_action: np.ndarray) -> np.ndarray:
    """[runs, frames, signals], one step on. With none yet, the first step fills them."""
    newest = np.column_stack([state, last_action])[:, None] - MIDDLE
    return np.concatenate([newest, frames[:, :-1]], axis=1) if frames.size else newest.repeat(FRAMES, axis=1)


def d3rlpy_return(truth: Truth, trend: Trend) -> float:
    """TD3+BC, or discrete CQL, with d3rlpy's defaults and scalers, for the two minutes that Wakeline may take."""
    process, frames, seen = truth.loop.process, np.zeros(0), []
    for state, last_action in zip(trend.state, [trend.action[0], *trend.action], strict=False):
        seen.append((frames := _frames(frames, state, last_action)).reshape(len(state), -1))
    error = trend.state[1:, :, : process.loops] - trend.state[:-1, :, process.loops : 2 * process.loops]
    reward = -(np.abs(error) + process.move_cost * np.abs(np.diff(trend.action, axis=0))).sum(axis=2)
    with tempfile.TemporaryDirectory() as folder:
        log = {"state": np.array(seen)[:-1], "action": trend.action[:-1], "reward": reward}
        np.savez(Path(folder, "log.npz"), **{name: values.swapaxes(0, 1) for name, values in log.items()})
        script = Path(__file__).with_name("loop_d3rlpy.py")
        subprocess.run([D3RLPY, script, "discrete" * process.on_off], cwd=folder, check=True, capture_output=True)
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx").read_bytes())
    frames = np.zeros(0)

    def operator(state: np.ndarray, last_action: np.ndarray, _: np.ndarray) -> np.ndarray:
        nonlocal frames
        frames = _frames(frames, state, last_action)
        (action,) = session.run(None, {"state": frames.reshape(len(state), -1).astype(np.float32)})
        return 100.0 * action[:, None] if process.on_off else action

    return truth.mean_return(operator)
