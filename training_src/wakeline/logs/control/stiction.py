"""A valve that sticks."""

import numpy as np


def behind_a_sticking_valve(commands: np.ndarray, band: float, slip: float) -> np.ndarray:
    """Its position. It moves once the command is `band` away, and then slips by that share of the band."""
    positions, position = [], float(commands[0])
    for command in commands.tolist():
        if abs(command - position) > band:
            position = command - (1 - slip) * band * (1 if command > position else -1)
        positions.append(position)
    return np.array(positions)
