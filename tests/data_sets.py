"""Small RL data sets in D4RL's form, of plants whose true returns are known."""

import h5py
import numpy as np

STEPS, WIDTH = 25, 8
MODEL = ["judge.model_updates=400", "train.threads=2"]


def drifting(act, episodes, seed):
    """Eight points that each action pushes, and that should be kept near 0. Eight more states are noise."""
    random = np.random.default_rng(seed)
    place, rows = random.uniform(-1, 1, (episodes, WIDTH)), []
    state = np.column_stack([place, random.normal(size=place.shape)])
    for _ in range(STEPS):
        action = np.clip(act(state), -1, 1)
        place = place + 0.3 * np.sin(action.repeat(WIDTH // 2, axis=1)) + 0.01 * random.normal(size=place.shape)
        after = np.column_stack([place, random.normal(size=place.shape)])
        rows.append((state, action, 2 - np.square(place).mean(axis=1), after))
        state = after
    return [np.stack(part, axis=1) for part in zip(*rows, strict=True)]


def gains(gain):
    """[states, actions]: each action answers the mean of its four points."""
    return np.vstack([np.eye(2).repeat(WIDTH // 2, axis=0) * -gain / 4, np.zeros((WIDTH, 2))])


def noisy(gain, seed=0):
    random = np.random.default_rng(seed)
    return lambda state: state @ gains(gain) + 0.5 * random.normal(size=(len(state), 2))


def drifting_return(act):
    return drifting(act, 2000, 99)[2].sum(axis=1).mean()


def toppling(act, episodes, seed):
    """The drifting points, with a lever that wobbles and may fall for good. It falls most where the points are kept."""
    state, action, reward, after = drifting(act, episodes, seed)
    risk = 0.02 * np.exp(-np.square(state @ gains(4)).sum(axis=2))
    has_fallen = np.maximum.accumulate(np.random.default_rng(seed).random(risk.shape) < risk, axis=1)
    after[..., -1] = has_fallen + 0.1 * action[..., 0]
    state[..., -1] = np.pad(after[:, :-1, -1], ((0, 0), (1, 0)))
    return [state, action, reward - 2 * (state[..., -1] > 0.5), after]


def spring(act, episodes, seed, steps=60):
    """A mass on a spring, whose target moves once. The reward is minus the log of its distance from that."""
    random = np.random.default_rng(seed)
    state, rows = random.uniform(-1, 1, (episodes, 3)) * [0.2, 0.1, 1.5], []
    for step in range(steps):
        (place, speed, target), action = state.T, np.clip(act(state), -1, 1)
        speed, place = speed + 0.3 * action[:, 0] - 0.04 * place - 0.08 * speed, place + 0.2 * speed
        after = np.column_stack([place, speed, random.uniform(-1.5, 1.5, episodes) if step == 29 else target])
        rows.append((state, action, -np.log(np.abs(place - target) + 0.01), after))
        state = after
    return [np.stack(part, axis=1) for part in zip(*rows, strict=True)]


def exact_pid():
    integral = 0

    def act(state):
        nonlocal integral
        error = state[:, 2:] - state[:, :1]
        integral = integral + 0.04 * error
        return 1.1 * error + integral - 2 * state[:, 1:2]

    return act


def data_set_job(folder, parts):
    folder.mkdir(parents=True, exist_ok=True)
    episodes, steps = parts[2].shape
    with h5py.File(folder / "log.hdf5", "w") as file:
        for name, part in zip(("observations", "actions", "rewards", "next_observations"), parts, strict=True):
            file[name] = np.float32(part).reshape(episodes * steps, *part.shape[2:])
        file["terminals"] = np.zeros(episodes * steps, bool)
        file["timeouts"] = np.arange(episodes * steps) % steps == steps - 1
    (folder / "job.toml").write_text('[logs]\npath = "log.hdf5"\n[actions]\nactions = { min = -1, max = 1 }\n')
    return folder / "job.toml"
