"""Online rounds for the learners that keep a buffer: act, store the step, and go on updating as offline."""

import math

import numpy as np
import torch

from wakeline.learners.buffer import Buffer
from wakeline.learners.population import Learner, State
from wakeline.online.environment import Environment
from wakeline.online.problem import SimulatedProblem, greedy_actor
from wakeline.online.progress import Progress
from wakeline.online.simulator import Purpose, seed_for
from wakeline_core.job import Job

# Where exploration starts. Acting at random would hide what a warm policy knows.
COLD_EXPLORATION, WARM_EXPLORATION = 1.0, 0.1


class OffPolicy:
    def __init__(self, job: Job, problem: SimulatedProblem, learner: Learner, progress: Progress, saved: State) -> None:
        self._job, self._problem, self._learner, self._progress = job, problem, learner, progress
        online, logs = job.online, problem.replay if job.has_logs else problem.replay.take(np.arange(0))
        capacity = min(online.buffer_capacity, len(logs) + online.rounds * job.steps_per_round)
        self.buffer = Buffer.around(logs, capacity, job.train.batch_size, online.offline_share)
        weight = 0.0 if job.train.algorithm == "dqn" else job.train.conservative_weight
        learner.weight.fill_(weight if online.conservative_weight is None else online.conservative_weight)
        self._rates = learner.hold_rates(job.offline_iterations * job.train.updates_per_iteration)
        self._update = learner.captured_update(self.buffer)
        self._act = greedy_actor(learner, most_rows=1)

        self._return = 0.0
        self._environment = Environment(problem.simulator.spec)
        self._begin_episode()
        if "buffer" in saved:
            self.buffer.restore(saved["buffer"], progress.steps)
            # A simulator's state cannot be saved, so the unfinished episode is played again from its seed.
            for action in saved["episode"].numpy():
                if any(self._advance(action)[2:]):
                    self._begin_episode()
                    break

    def train_round(self) -> tuple[int, dict[str, float]]:
        progress, per_step = self._progress, self._job.online.updates_per_step
        random = np.random.default_rng(seed_for(Purpose.EXPLORATION, self._job.train.seed, progress.iterations))
        names: list[str] = []
        total, updates = torch.zeros((), device=self._learner.device), 0
        for _ in range(self._job.steps_per_round):
            self._take_step(random)
            if self.buffer.size_after(progress.steps) >= self._job.train.batch_size:
                for _ in range(math.floor(progress.steps * per_step) - math.floor((progress.steps - 1) * per_step)):
                    names, metrics = self._update()
                    total, updates = total + metrics, updates + 1
        return updates, dict(zip(names, (total / updates).flatten().tolist(), strict=False)) | {
            "exploration": self._exploration,
            "learning_rate": self._learner.optimiser.rates[0].item(),
            "buffer_size": self.buffer.size_after(progress.steps),
        }

    @property
    def _exploration(self) -> float:
        online, warm = self._job.online, self._job.offline_iterations or self._problem.start
        start = (
            (WARM_EXPLORATION if warm else COLD_EXPLORATION)
            if online.exploration_start is None
            else online.exploration_start
        )
        return start + (online.exploration_end - start) * min(1, self._progress.steps / online.exploration_steps)

    def _choose(self, random: np.random.Generator) -> np.ndarray:
        """Epsilon-greedy, or with Gaussian noise of that size."""
        config = self._problem.config
        if config.discrete and random.random() < self._exploration:
            return (np.arange(config.actions) == random.integers(config.actions)).astype(np.float32)
        action = self._act(self._state[None])[0].copy()
        if config.discrete:
            return action
        return np.nan_to_num(action + random.normal(0, self._exploration, len(action))).clip(-1, 1).astype(np.float32)

    def _take_step(self, random: np.random.Generator) -> None:
        state, action = self._state, self._choose(random)
        _, reward, terminated, truncated = self._advance(action)
        paid = self._problem.scaling.rewards(np.array([reward]), np.array([terminated]))
        row = np.concatenate([state, action, paid, self._state, [terminated], action * np.nan], dtype=np.float32)
        self.buffer.add(row, self._progress.steps)
        self._progress.steps += 1
        if terminated or truncated:
            self._progress.returns.append(self._return)
            self._begin_episode()

    def _advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        scaling = self._problem.scaling
        step = self._problem.simulator.step(self._environment, scaling.logged_actions(action))
        self._state, self._return = scaling.states(step.state), self._return + step.reward
        self._actions.append(action)
        return step

    def _begin_episode(self) -> None:
        episodes = len(self._progress.returns)
        seen = self._environment.reset(seed_for(Purpose.TRAINING, self._job.train.seed, episodes))
        self._state = self._problem.scaling.states(seen)
        self._return = 0.0
        self._actions: list[np.ndarray] = []
        torch.mul(self._rates, self._job.online.learning_rate_decay**episodes, out=self._learner.optimiser.rates)

    def state(self) -> State:
        rows = self.buffer.online_rows(self._progress.steps).cpu()
        return {"buffer": rows, "episode": torch.from_numpy(np.array(self._actions, np.float32))}

    def close(self) -> None:
        self._environment.close()
