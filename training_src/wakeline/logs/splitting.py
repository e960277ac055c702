"""Setting episodes aside. No seed from the job is used: trials must split alike to be comparable."""

import numpy as np

VERDICT_SHARE = 0.3
ENOUGH_EPISODES = 20
LONG_EPISODE_STEPS, STRETCH_STEPS = 500, 200


def in_pieces(group: np.ndarray, longer_than: int, most_steps: int) -> np.ndarray:
    """Number consecutive groups from 0, after cutting each long one into equal pieces."""
    _, first, owner, rows = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    pieces = np.where(rows > longer_than, -(-rows // most_steps), 1)
    position = np.arange(len(group)) - first[owner]
    return (np.cumsum(pieces) - pieces)[owner] + position * pieces[owner] // rows[owner]


def stretches(episode: np.ndarray) -> np.ndarray:
    """The parts of a log that count as independent: its episodes, or pieces of a few long runs."""
    few = len(np.unique(episode)) < ENOUGH_EPISODES
    return in_pieces(episode, LONG_EPISODE_STEPS if few else len(episode), STRETCH_STEPS)


def set_aside(stretch: np.ndarray, share: float) -> np.ndarray:
    """A mask of whole stretches, or of the end of a lone one."""
    names, lengths = np.unique(stretch, return_counts=True)
    order = np.random.default_rng(0).permutation(len(names))
    order = order[lengths[order] <= len(stretch) / 2][: max(1, round(share * len(names)))]
    if len(order):
        return np.isin(stretch, names[order])
    return np.arange(len(stretch)) >= len(stretch) - max(1, round(share * len(stretch)))
