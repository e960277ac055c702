"""Runs online rounds for the learners that keep a buffer: act, store the steps, and go on updating as offline."""

import math

import numpy as np
import torch

from wakeline.compute.buffer import Buffer
from wakeline.online.problem import SimulatedProblem, greedy_actor
from wakeline.online.progress import Progress
from wakeline.online.tasks.runner import EpisodeRunner, Moves
from wakeline.online.tasks.task import Purpose, seed_for
from wakeline.policies.learner import Learner, State
from wakeline_core.job import Job

# Where exploration starts. Acting at random would hide what a warm policy knows.
COLD_EXPLORATION, WARM_EXPLORATION = 1.0, 0.1


class OffPolicy:
    def __init__(self, job: Job, problem: SimulatedProblem, learner: Learner, progress: Progress, saved: State) -> None:
        self._job, self._problem, self._learner, self._progress = job, problem, learner, progress
        self._task, self._taught = problem.simulator.task, job.train.teacher_weight > 0
        self._lanes = self._task.training_copies * self._task.agents
        online, logs = job.online, problem.transitions if job.has_logs else problem.transitions.take(np.arange(0))
        capacity = min(online.buffer_capacity, len(logs) + online.rounds * job.steps_per_round + self._lanes - 1)
        self.buffer = Buffer.around(logs, capacity, job.train.batch_size, online.offline_share, self._taught)
        weight = 0.0 if job.train.algorithm == "dqn" else job.train.conservative_weight
        learner.weight.fill_(weight if online.conservative_weight is None else online.conservative_weight)
        self._rates = learner.hold_rates(job.offline_iterations * job.train.updates_per_iteration)
        self._update = learner.captured_update(self.buffer)
        self._act, self._one_hot = greedy_actor(learner, self._lanes), np.eye(problem.config.actions, dtype=np.float32)

        self._env = self._task.open(self._task.teacher if self._taught else None)
        self._begin_episodes()
        if "buffer" in saved:
            self.buffer.restore(saved["buffer"], progress.steps)
            self._play_again(saved["episode"].numpy())

    def train_round(self) -> tuple[int, dict[str, float]]:
        progress, per_step, size = self._progress, self._job.online.updates_per_step, self._job.steps_per_round
        random = np.random.default_rng(seed_for(Purpose.EXPLORATION, self._job.train.seed, progress.iterations))
        names: list[str] = []
        total, updates = torch.zeros((), device=self._learner.device), 0
        # A time step of many lanes can run past a round's end. The next round is then shorter.
        end = (progress.iterations - self._job.offline_iterations + 1) * size
        while (before := progress.steps) < end:
            self._take_step(random)
            if self.buffer.size_after(progress.steps) >= self._job.train.batch_size:
                for _ in range(math.floor(progress.steps * per_step) - math.floor(before * per_step)):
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

    def _choose(self, states: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Chooses actions epsilon-greedily, or with Gaussian noise of that size."""
        if not self._problem.config.discrete:
            noise = random.normal(0, self._exploration, (len(states), len(self._one_hot)))
            return np.nan_to_num(self._act(states) + noise).clip(-1, 1).astype(np.float32)
        explores = random.random(len(states)) < self._exploration
        if not (count := np.count_nonzero(explores)):
            return self._act(states).copy()
        drawn = self._one_hot[random.integers(len(self._one_hot), size=count)]
        if count == len(states):
            return drawn
        actions = self._act(states).copy()
        actions[explores] = drawn
        return actions

    def _take_step(self, random: np.random.Generator) -> None:
        scaling, progress = self._problem.scaling, self._progress
        moves = self._advance(self._choose(scaling.states(self._runner.states), random))
        paid = scaling.rewards(moves.reward, moves.terminated)
        parts = [scaling.states(moves.state), moves.action, paid[:, None], scaling.states(moves.next_state)]
        parts += [moves.terminated[:, None], moves.action * np.nan]
        parts += [self._one_hot[self._problem.simulator.choices_for(moves.advice)]] if self._taught else []
        self.buffer.add(np.concatenate(parts, axis=1, dtype=np.float32), progress.steps)
        progress.steps += len(paid)
        if self._runner.over:
            progress.note(self._runner.returns.tolist(), self._env.figures())
            self._begin_episodes()

    def _advance(self, actions: np.ndarray) -> Moves:
        self._actions.append(actions)
        own = self._problem.simulator.for_the_task(self._problem.scaling.logged_actions(actions))
        return self._runner.step(own, actions)

    def _begin_episodes(self) -> None:
        episodes = len(self._progress.returns)
        numbers = range(episodes, episodes + self._task.training_copies)
        self._runner = EpisodeRunner(self._task, self._env, Purpose.TRAINING, self._job.train.seed, numbers)
        self._actions: list[np.ndarray] = []
        torch.mul(self._rates, self._job.online.learning_rate_decay**episodes, out=self._learner.optimiser.rates)

    def _play_again(self, actions: np.ndarray) -> None:
        """A simulator's state cannot be saved, so the unfinished episodes are played again from their seed."""
        while len(actions):
            count = len(self._runner.waiting)
            if count <= len(actions):
                self._advance(actions[:count])
            if count > len(actions) or self._runner.over:  # It does not repeat itself.
                self._begin_episodes()
                return
            actions = actions[count:]

    def state(self) -> State:
        rows = self.buffer.online_rows(self._progress.steps).cpu()
        return {"buffer": rows, "episode": torch.from_numpy(np.concatenate([self._one_hot[:0], *self._actions]))}

    def close(self) -> None:
        self._env.close()
