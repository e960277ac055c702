"""Holds fingerprints by which a policy's training episodes are known again in a later, longer log."""

import base64
import itertools

import numpy as np

from wakeline.logs.episodes.history import columns_of
from wakeline.logs.episodes.transitions import Transitions

FINGERPRINTS_KEY = "wakeline.trained_on"  # In the ONNX file's metadata.
NO_FINGERPRINTS = np.zeros(0, np.uint64)
_EVERY = 25  # Rows between two fingerprints, so that any stretch that is reused holds one.
_ODD = np.uint64(0x9E3779B97F4A7C15)  # The golden ratio's multiplier, which mixes bits well.


def _hashes(data: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hashes of each row, and of the 32 rows that it starts. They are part of the stored format."""

    def mixed(hashes: np.ndarray, more: np.ndarray) -> np.ndarray:
        hashes = (hashes * _ODD ^ more) * _ODD
        return hashes ^ hashes >> np.uint64(29)

    own = np.ones(len(data), np.uint64)
    for column in itertools.chain(columns_of(data.state), data.action.T):
        own = mixed(own, (column.astype(np.float32) + np.float32(0)).view(np.uint32))  # The sum makes -0 into 0.
    window = own
    for shift in (1, 2, 4, 8, 16):
        window = mixed(window, np.roll(window, -shift))
    return own, window


def _occurs_once(hashes: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[which] == 1


def fingerprints_of(data: Transitions, segment: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Returns the fingerprints of each trained segment's first and last rows, and some between. What recurs, such as
    idling, gives none.
    """
    own, window = _hashes(data)
    edge = np.diff(segment, prepend=-1, append=-1) != 0
    chosen = trained & (edge[:-1] | edge[1:] | (np.arange(len(data)) % _EVERY == 0))
    return np.unique(np.where(_occurs_once(own), own, window)[chosen & _occurs_once(window)])


def fingerprinted_rows(data: Transitions, segment: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Returns the rows of every segment that holds a fingerprint."""
    if not len(fingerprints):
        return np.zeros(len(data), bool)
    return np.isin(segment, segment[np.isin(_hashes(data), fingerprints).any(axis=0)])


def encoded(fingerprints: np.ndarray) -> str:
    return base64.b64encode(fingerprints.astype("<u8").tobytes()).decode()


def decoded(text: str) -> np.ndarray:
    """Raises ValueError for anything else."""
    return np.frombuffer(base64.b64decode(text), "<u8")
