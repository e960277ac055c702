"""do-mpc with the true model of a linear process and a Kalman filter, run as near its limit as is safe."""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.linalg import solve_discrete_are

from wakeline.simulators.processes.process import LOAD, Process

sys.path.append(str(Path(__file__).parents[1] / ".cache/mpc"))
with warnings.catch_warnings(action="ignore"):  # About its optional parts.
    import casadi
    import do_mpc

casadi.GlobalOptions.setNumpyMode(-1)  # As do-mpc expects.
RUNS, HORIZON, MOVE_WEIGHTS = 8, 40, (0.1, 1.0)


def state_space(process: Process) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A, B, C and the noise's covariance. The first states are the unlogged load and the logged one."""
    size = 2 + sum(response.dead_time + len(response.lags) for response in process.responses)
    rows, measured = list(np.zeros((2, size + 1))), np.zeros(size)  # A row's last element is for the valve.
    kept = np.exp(-1 / (process.upset_steps * np.array([1, 1.5])))
    rows[0][0], rows[1][1], unit = *kept, np.eye(size + 1)
    for response in process.responses:
        signal = unit[1] if response.source == LOAD else unit[-1] + unit[0]
        for _ in range(response.dead_time):
            rows.append(signal)
            signal = unit[len(rows) - 1]
        for lag in response.lags:
            rows.append(signal := signal + (unit[len(rows)] - signal) * np.exp(-1 / lag))
        measured[len(rows) - 1] = response.gain
    noise = np.zeros(size)
    noise[:2] = np.square([process.upsets, process.load]) * (1 - kept**2)
    return np.array(rows)[:, :-1], np.array(rows)[:, -1:], measured[None], np.diag(noise + 1e-12)


def controller(process: Process, target: float, move_weight: float, max_change: float):
    a, b, c, noise = state_space(process)
    seen = np.vstack([c, np.eye(len(a))[1:2]][: 1 + bool(process.load)])
    errors = np.diag([process.noise**2, 1e-6][: len(seen)])
    cover = solve_discrete_are(a.T, seen.T, noise, errors)
    gain = cover @ seen.T @ np.linalg.inv(seen @ cover @ seen.T + errors)
    model = do_mpc.model.Model("discrete")
    x, valve = model.set_variable("_x", "x", (len(a), 1)), model.set_variable("_x", "valve")
    move = model.set_variable("_u", "move")
    model.set_rhs("x", casadi.DM(a) @ x + casadi.DM(b) * (valve + move))
    model.set_rhs("valve", valve + move)
    model.setup()
    mpc, miss = do_mpc.controller.MPC(model), (casadi.DM(c) @ x - target) ** 2
    mpc.set_param(n_horizon=HORIZON, t_step=1)
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(mterm=miss, lterm=miss + move_weight * move**2)
    mpc.set_rterm(move=0)
    mpc.bounds["lower", "_u", "move"], mpc.bounds["upper", "_u", "move"] = -max_change, max_change
    mpc.setup()
    mpc.set_initial_guess()
    estimate, steps = np.zeros((RUNS, len(a))), 0

    def operator(state: np.ndarray, last_action: np.ndarray, _: np.ndarray) -> np.ndarray:
        nonlocal estimate, steps
        estimate, steps = estimate @ a.T + (last_action - 50) @ b.T, steps + 1
        estimate += (state[:, [0, -1][: len(seen)]] - 50 - estimate @ seen.T) @ gain.T
        if steps <= 200:  # It only watches.
            return last_action
        return last_action + [mpc.make_step(np.append(*own))[0] for own in zip(estimate, last_action - 50, strict=True)]

    return operator


def best_mpc(case, share: float, max_change: float) -> float:
    """The reward of a step. The plant is linear, so a run is simply shifted until just that share passes the limit."""
    process, rewards = case.process, []
    for weight in MOVE_WEIGHTS:
        trend = case.run(controller(process, case.limit - 50 - 2 * case.side, weight, max_change), RUNS)
        room = case.side * case.limit - np.quantile(case.side * trend.state[1:, :, 0], 1 - share)
        rewards.append(case.earned(trend)[0].mean() + room * (1 - case.valve_price / process.responses[0].gain))
    return max(rewards)
