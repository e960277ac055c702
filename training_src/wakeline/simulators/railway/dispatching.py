"""Holds several maps as one environment, with a lane for each train. A train earns 1 when it arrives."""

import numpy as np

from wakeline.online.tasks.task import Purpose, TimeStep, VectorEnv, seed_for
from wakeline.simulators.railway.network import Journeys, Network
from wakeline_core.job.tasks import RailwayArguments


class Dispatching(VectorEnv):
    def __init__(self, arguments: RailwayArguments, rule: str | None, observe: bool) -> None:
        self._arguments, self._rule, self._observe = arguments, rule, observe

    def begin(self, purpose: Purpose, seed: int, numbers: range) -> TimeStep:
        self._networks = [Network(self._arguments, seed_for(purpose, seed, n), self._rule) for n in numbers]
        self._ended = np.zeros((len(numbers), self._arguments.trains), bool)
        return self._time_step()

    def step(self, actions: np.ndarray) -> TimeStep:
        given = iter(actions[:, 0].astype(int).tolist())
        for network in self._networks:
            if not network.over:
                network.step({train: next(given) for train in np.flatnonzero(network.can_act).tolist()})
        return self._time_step()

    def _time_step(self) -> TimeStep:
        parts = []
        for number, (network, ended) in enumerate(zip(self._networks, self._ended, strict=True)):
            if ended.all():
                continue
            while not (network.over or network.can_act.any()):  # Until the timetable lets one depart.
                network.step({})
            arrived, over = network.arrived, network.over
            trains = np.flatnonzero(~ended & (arrived | over | network.can_act))
            ended |= arrived | over
            states = network.states(trains) if self._observe else np.zeros((len(trains), 0))
            arrived, advice = arrived[trains], network.advice[trains, None]
            parts.append((number * len(ended) + trains, states, 1.0 * arrived, arrived, over & ~arrived, advice))
        time_step = TimeStep(*map(np.concatenate, zip(*parts, strict=True)))
        return time_step if self._rule else time_step._replace(advice=None)

    def journeys(self) -> list[Journeys]:
        return [network.journeys() for network in self._networks]

    def figures(self) -> dict[str, np.ndarray]:
        journeys = self.journeys()
        return {
            "score": np.array([own.score for own in journeys]),
            "deadlocks": np.array([own.deadlocked.mean() for own in journeys]),
        }
