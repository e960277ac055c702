"""A policy's true return in a Gymnasium task. The peers' environments can import this too."""

import warnings
from collections.abc import Callable

import gymnasium
import numpy as np

FIRST_SEED = 10**6


def mean_return(task: str, act: Callable[[np.ndarray], np.ndarray], episodes: int) -> float:
    warnings.filterwarnings("ignore", module="gymnasium")
    playing = [gymnasium.make(task, disable_env_checker=True) for _ in range(episodes)]
    states, total = [one.reset(seed=FIRST_SEED + place)[0] for place, one in enumerate(playing)], 0.0
    is_discrete = isinstance(playing[0].action_space, gymnasium.spaces.Discrete)
    while playing:
        actions = act(np.float32(states))
        steps = [one.step(round(a.item()) if is_discrete else a) for one, a in zip(playing, actions, strict=True)]
        total += sum(float(step[1]) for step in steps)
        alive = [place for place, step in enumerate(steps) if not (step[2] or step[3])]
        playing, states = [playing[place] for place in alive], [steps[place][0] for place in alive]
    return total / episodes
