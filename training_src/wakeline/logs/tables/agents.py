"""Handles logs of several agents.

Each agent's rows are a trajectory of their own, and those of one episode are a team.
"""

from dataclasses import dataclass, field

import numpy as np

from wakeline.logs.formats.table import Cells, Column, Kind
from wakeline.logs.tables.roles import ColumnRoles

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # So that episode 1's agent 2 is not episode 2's agent 1.


@dataclass
class Agents:
    _episode_of: dict[int, int] = field(default_factory=dict)  # By a trajectory's label.

    def split(self, cells: Cells, roles: ColumnRoles) -> None:
        """Turn a file's episode labels into those of trajectories, and take out its agent column."""
        if not (roles.episode and roles.agent):
            return
        agent, episode = cells.arrays.pop(Column(roles.agent, Kind.LABEL)), Column(roles.episode, Kind.LABEL)
        whole = cells.arrays[episode]
        cells.arrays[episode] = np.where((whole == 0) | (agent == 0), 0, whole * _MIXER + agent).astype(np.uint64)
        labels, first = np.unique(cells.arrays[episode], return_index=True)
        self._episode_of |= zip(labels.tolist(), whole[first, 0].tolist(), strict=True)
        self._episode_of.pop(0, None)

    @property
    def several(self) -> bool:
        return len(set(self._episode_of.values())) < len(self._episode_of)

    def of(self, labels: np.ndarray) -> np.ndarray:
        """Returns a number for each row's team, in order of first appearance.

        Zeros, if no episode has several agents.
        """
        if not self.several:
            return np.zeros(len(labels), np.int32)
        distinct, first, place = np.unique(labels, return_index=True, return_inverse=True)
        numbers: dict[int, int] = {}
        team = np.zeros(len(distinct), np.int32)
        for at in np.argsort(first):
            label = int(distinct[at])
            team[at] = numbers.setdefault(self._episode_of.get(label, label), len(numbers))
        return team[place]
