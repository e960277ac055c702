"""Holds Flatland's tree observation as finite numbers: 12 for each node, the root first and then each branch
in depth.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from flatland.envs.observations import Node, TreeObsForRailEnv
from flatland.envs.rail_env import RailEnv
from flatland.envs.rail_trainrun_data_structures import Waypoint
from flatland.envs.step_utils.states import TrainState

FEATURES, BRANCHES = 12, "LFRB"
HALF_NEAR_CELLS = 10  # The distance whose feature is a half.
_TO_BRANCH, _TO_TARGET = 5, 6  # Places among a node's features.

Cell = tuple[int, int]


def nodes(depth: int) -> int:
    return (4 ** (depth + 1) - 1) // 3


class Trees(TreeObsForRailEnv):
    """This is Flatland's tree, with two additions that come from the trains' predicted shortest paths.

    The conflicts are found here: flatland-rl 4.3 compares a list with numbers for them, and never finds one. And the
    root, which Flatland leaves nearly empty, tells of the trains that are oncoming on the train's own path.
    """

    def __init__(self, env: RailEnv, depth: int, prediction_steps: int) -> None:
        super().__init__(depth)
        self.reset(env)
        self._steps = prediction_steps
        self._coming: dict[Cell, list[tuple[int, int]]] = {}  # The trains that will enter a cell, and their headings.

    def states(self, trains: list[int]) -> np.ndarray:
        """Returns each train's state, which is zeros for one that has arrived."""
        self._coming, agents = {}, self.env.agents
        paths = self.env.distance_map.get_shortest_paths(max_depth=self._steps)
        for number, path in paths.items():
            for waypoint in path if path and agents[number].state.is_on_map_state() else ():
                self._coming.setdefault(waypoint.position, []).append((number, waypoint.direction))
        roots = self.get_many(trains)
        states = np.zeros((len(trains), nodes(self.max_depth), FEATURES), np.float32)
        with np.errstate(invalid="ignore"):  # Infinity less infinity, for a train that has no way to its target.
            for tree, number in zip(states, trains, strict=True):
                if agents[number].state != TrainState.DONE:
                    root = roots[number]._replace(**self._along(number, paths[number] or []))
                    _fill(tree, root, root, self.max_depth)
        return states.reshape(len(trains), -1)

    def _along(self, handle: int, path: list[Waypoint]) -> dict[str, float]:
        agents = self.env.agents
        places = {own.current_configuration[0]: own for own in agents if own.current_configuration}
        oncoming = {
            other.handle: cells
            for cells, waypoint in enumerate(path)
            if cells
            and (other := places.get(waypoint.position))
            and other.current_configuration[1] != waypoint.direction
        }
        shared = (
            cells
            for cells, waypoint in enumerate(path)
            if cells and any(other in oncoming for other, _ in self._coming.get(waypoint.position, ()))
        )
        return {
            "dist_other_agent_encountered": min(oncoming.values(), default=math.inf),
            "dist_potential_conflict": next(shared, math.inf),
            "num_agents_opposite_direction": len(oncoming),
            "speed_min_fractional": 0,  # Told that it stands, a clone learns to go on standing.
            "num_agents_ready_to_depart": agents[handle].state.is_off_map_state(),
        }

    def _explore_branch(
        self, handle: int, position: Cell, direction: int, distance: int, depth: int
    ) -> tuple[Node, Iterable[tuple[int, int, int]]]:
        node, visited = super()._explore_branch(handle, position, direction, distance, depth)
        if isinstance(node, Node):
            for cells, (row, column, heading) in zip(itertools.count(distance), visited):
                if cells > node.dist_to_next_branch:  # The rest are its children's.
                    break
                if self._is_head_on(handle, (row, column), heading):
                    return node._replace(dist_potential_conflict=cells), visited
        return node, visited

    def _is_head_on(self, handle: int, cell: Cell, heading: int) -> bool:
        """Another train is to come in by a way that this one would leave by."""
        coming = (theirs for other, theirs in self._coming.get(cell, ()) if other != handle and theirs != heading)
        return any(self.env.rail.get_transitions((cell, heading))[(theirs + 2) % 4] for theirs in coming)


def _fill(tree: np.ndarray, node: Node, root: Node, below: int) -> None:
    """A distance becomes a nearness, so that what is never reached is 0, as a branch that is not there is."""
    # At the root it is the way to the target; further on, how much longer the way through this node is.
    way = node.dist_min_to_target + (0 if node is root else node.dist_to_next_branch - root.dist_min_to_target)
    distances = [1 / (1 + cells / HALF_NEAR_CELLS) for cells in node[:_TO_TARGET]]
    tree[0] = [*distances, 1 / (1 + abs(way)) if math.isfinite(way) else 0, *map(float, node[7:FEATURES])]
    for number, branch in enumerate(BRANCHES if below else ""):
        if isinstance(child := node.childs.get(branch), Node):
            _fill(tree[1 + number * nodes(below - 1) :], child, root, below - 1)


def at_a_switch(states: np.ndarray, depth: int) -> np.ndarray:
    branches = 1 + np.arange(len(BRANCHES)) * nodes(depth - 1)
    return np.count_nonzero(states[:, branches * FEATURES + _TO_BRANCH], axis=1) > 1
