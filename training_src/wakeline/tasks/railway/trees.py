"""Flatland's tree observation as finite numbers: 12 for each node, the root first and then each branch in depth."""

import math

import numpy as np
from flatland.envs.observations import Node

FEATURES, BRANCHES = 12, "LFRB"
HALF_NEAR_CELLS = 10
_TO_BRANCH, _TO_TARGET = 5, 6


def nodes(depth: int) -> int:
    return (4 ** (depth + 1) - 1) // 3


def flattened(root: Node, depth: int, waits_to_depart: bool) -> np.ndarray:
    """A distance becomes a nearness, so that what is never reached is 0, as a branch that is not there is."""
    tree = np.zeros((nodes(depth), FEATURES), np.float32)

    def fill(node: Node, place: int, below: int) -> None:
        # At the root it is the way to the target; further on, how much longer the way through this node is.
        way = node.dist_min_to_target + (node.dist_to_next_branch - root.dist_min_to_target if place else 0)
        distances = [1 / (1 + cells / HALF_NEAR_CELLS) for cells in node[:_TO_TARGET]]
        tree[place] = [*distances, 1 / (1 + abs(way)) if math.isfinite(way) else 0, *map(float, node[7:FEATURES])]
        for number, branch in enumerate(BRANCHES if below else ""):
            if isinstance(child := node.childs.get(branch), Node):
                fill(child, place + 1 + number * nodes(below - 1), below - 1)

    with np.errstate(invalid="ignore"):  # Infinity less infinity, for a train that has no way to its target.
        fill(root, 0, depth)
    tree[0, -1] = waits_to_depart
    return tree.ravel()


def at_a_switch(states: np.ndarray, depth: int) -> np.ndarray:
    branches = 1 + np.arange(len(BRANCHES)) * nodes(depth - 1)
    return np.count_nonzero(states[:, branches * FEATURES + _TO_BRANCH], axis=1) > 1
