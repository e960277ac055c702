"""A loop that scans every second, and what a historian keeps of it. It shares no code with Wakeline."""

from dataclasses import dataclass

import numpy as np

from wakeline import draft_job, load_job

START = np.datetime64("2026-03-02T00:00:00")


@dataclass(frozen=True)
class FastLoop:
    gain: float = 0.6
    integral_time: float = 240
    plant_gain: float = 1.3
    lag: float = 120  # Or 0, for a level.
    dead_time: int = 25
    noise: float = 0.08
    steps: float = 4.0  # The size of the set point's, every half hour.
    play: float = 0.0
    scan: int = 1
    analyser: int = 1  # The seconds for which a reading is held.
    nudges: bool = False  # In the last third of each hour, an operator moves the valve once a minute.
    foresight: float = 0.0  # The share of the load that an operator takes off the valve.

    def run(self, hours=10, seed=0, wanted=None, load=None):
        """Returns the measurement, the set point and the output, for each second."""
        random, count = np.random.default_rng(seed), round(hours * 3600)
        steps = 50 + self.steps * random.uniform(-1, 1, count)[(np.arange(count) + 407) // 1811].round(1)
        wanted, load = steps if wanted is None else wanted, np.zeros(count) if load is None else load
        pipe, rows = [0.0] * self.dead_time, []
        level = drift = last = 0.0
        output = valve = reading = 50.0
        for second, (target, upset, a, b, c) in enumerate(np.c_[wanted, load, random.normal(size=(count, 3))].tolist()):
            reading = 50 + level + self.noise * a if second % self.analyser == 0 else reading
            change, error = 0.025 * b - drift / 1500, target - reading
            if self.nudges and second % 3600 >= 2400:
                output, last = output + (1.5 * c + 0.2 * error) * (second % 60 == 0), error
            elif second % self.scan == 0:
                move = self.gain * (error - last + self.scan / self.integral_time * error) - self.foresight * change
                output, last = min(100, max(0, output + move)), error
            valve, drift = output if abs(output - valve) > self.play else valve, drift + change
            pipe.append(self.plant_gain * (valve - 50 + drift + upset))
            level += (pipe[second] - level) / self.lag if self.lag else pipe[second] / 1000
            rows.append((reading, target, output))
        return np.array(rows).T

    def error(self):
        measured, wanted, _ = np.hstack([self.run(seed=seed) for seed in (1, 2)])
        return np.abs(measured - wanted).mean()


def with_a_deadband(values, width):
    kept = values.tolist()
    for place in range(1, len(kept)):
        kept[place] = kept[place if abs(kept[place] - kept[place - 1]) > width else place - 1]
    return np.array(kept)


def between_stored_points(values, width):
    """Keeps a point each time the value has moved by `width`, and joins those by lines."""
    stored = np.flatnonzero(np.diff(with_a_deadband(values, width), prepend=np.inf))
    return np.interp(np.arange(len(values)), stored, values[stored])


def export(folder, columns, period=10, mean=False):
    """Writes a row each `period` from columns by their names, and returns the file."""
    table = np.array(list(columns.values())).T
    table = table.reshape(-1, period, len(columns)).mean(axis=1) if mean else table[::period]
    cells = np.c_[(START + period * np.arange(len(table))).astype(str), table.round(4).astype(str)]
    np.savetxt(folder / "site.csv", cells, "%s", ",", header=",".join(["time", *columns]), comments="")
    return folder / "site.csv"


def tags(name, signals):
    return {f"{name}.{part}": signal for part, signal in zip(("PV", "SP", "OP"), signals, strict=True)}


def drafted(file, *overrides):
    draft_job(str(file), file.with_name("job.toml"), loop=True)
    return load_job(file.with_name("job.toml"), ["judge.model_updates=100", *overrides])
