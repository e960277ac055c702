"""Marks by which a policy's training episodes are known again in a later, longer log."""

import base64

import numpy as np

from wakeline.logs.dataset import Transitions

MARKS_KEY = "wakeline.trained_on"  # In the ONNX file's metadata.
NO_MARKS = np.zeros(0, np.uint64)
_EVERY, _WINDOW = 25, 6
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _row_marks(data: Transitions) -> np.ndarray:
    """Each row's hash; one that takes in the following rows, for rows that repeat; and whether it is unique."""
    marks = np.zeros(len(data), np.uint64)
    for column in (*data.state.T, *data.action.T):
        marks = (marks ^ (column.astype(np.float32) + np.float32(0)).view(np.uint32)) * _ODD
        marks ^= marks >> np.uint64(29)
    windows = marks
    for shift in range(1, _WINDOW):
        windows = (windows ^ np.roll(marks, -shift)) * _ODD
    _, which, counts = np.unique(marks, return_inverse=True, return_counts=True)
    return np.stack([marks, windows, counts[which] == 1])


def marks_of(data: Transitions, stretch: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Of each trained stretch's first and last rows, and some between."""
    own, window, unique = _row_marks(data)
    edge = np.diff(stretch, prepend=-1, append=-1) != 0
    chosen = trained & (edge[:-1] | edge[1:] | (np.arange(len(data)) % _EVERY == 0))
    return np.unique(np.where(unique, own, window)[chosen])


def marked_rows(data: Transitions, stretch: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The rows of every stretch that holds a mark."""
    if not len(marks):
        return np.zeros(len(data), bool)
    return np.isin(stretch, stretch[np.isin(_row_marks(data)[:2], marks).any(axis=0)])


def encoded(marks: np.ndarray) -> str:
    return base64.b64encode(marks.astype("<u8").tobytes()).decode()


def decoded(text: str) -> np.ndarray:
    """Raises ValueError for anything else."""
    return np.frombuffer(base64.b64decode(text), "<u8")
