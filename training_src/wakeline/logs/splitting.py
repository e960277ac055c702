"""Sets episodes aside. No seed from the job is used: trials must split alike to be comparable."""

from dataclasses import replace
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np

from wakeline.logs.dataset import Dataset, Origins

VERDICT_SHARE, BLOCKS = 0.3, 10  # Enough for a model of its own, from three separate times.
ENOUGH_EPISODES = 20  # So that six are held out.
LONG_EPISODE_STEPS, SEGMENT_STEPS = 500, 200  # A few long episodes are cut, to have parts to hold out.

Split = Literal["blocks", "by_return", "random"]
AnyDataset = TypeVar("AnyDataset", bound=Dataset)


def in_pieces(group: np.ndarray, longer_than: int, most_steps: int) -> np.ndarray:
    """Number consecutive groups from 0, after cutting each long one into equal pieces."""
    _, first, owner, rows = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    pieces = np.where(rows > longer_than, -(-rows // most_steps), 1)
    position = np.arange(len(group)) - first[owner]
    return (np.cumsum(pieces) - pieces)[owner] + position * pieces[owner] // rows[owner]


def segments(episode: np.ndarray) -> np.ndarray:
    """Returns the parts of a log that count as independent: its episodes, or pieces of a few long runs."""
    few = len(np.unique(episode)) < ENOUGH_EPISODES
    return in_pieces(episode, LONG_EPISODE_STEPS if few else len(episode), SEGMENT_STEPS)


class Stretches(NamedTuple):
    """Runs of consecutive transitions, each within one episode."""

    first: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, episode: np.ndarray, rows: np.ndarray) -> Self:
        """`rows` are one stretch of each episode that they touch."""
        rows = np.sort(rows)
        starts = np.flatnonzero(np.diff(episode[rows], prepend=-1))
        return cls(rows[starts], np.diff(starts, append=len(rows)))

    @property
    def rows(self) -> np.ndarray:
        offsets = self.first - np.cumsum(self.lengths) + self.lengths
        return np.arange(self.lengths.sum()) + offsets.repeat(self.lengths)


def sampled(episode: np.ndarray, most: int, favoured: np.ndarray) -> Stretches:
    """Returns about `most` transitions, in whole episodes; very long ones give segments that stand for them.

    However few the `favoured` transitions are, they fill up to half of the sample.
    """
    longest, first = max(most // 100, LONG_EPISODE_STEPS), np.flatnonzero(np.diff(episode, prepend=-1))
    first = np.concatenate(
        [first, *(np.arange(a + longest, b, longest) for a, b in _long_spans(first, len(episode), longest))]
    )
    first.sort()
    lengths, order = np.diff(first, append=len(episode)), np.random.default_rng(0).permutation(len(first))
    ahead = order[np.add.reduceat(favoured, first)[order] > 0]
    ahead = ahead[: np.searchsorted(np.cumsum(lengths[ahead]), most // 2) + 1]
    order = np.append(ahead, order[~np.isin(order, ahead)])
    chosen = np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), most) + 1])
    return Stretches(first[chosen], lengths[chosen])


def in_stretches(dataset: AnyDataset, stretches: Stretches) -> AnyDataset:
    """A segment is an episode of its own here, and gains are scaled back to the whole log's episodes."""
    data, (first, lengths), rows = dataset.transitions, stretches, stretches.rows
    episode, piece = data.episode[first], np.repeat(np.arange(len(first)), lengths)
    part = replace(data.among(rows), episode=piece)
    whole = lengths == np.bincount(data.episode)[episode]
    returns = np.where(whole, dataset.returns[episode], np.bincount(piece, part.reward))
    steps = np.where(whole, dataset.steps[episode], lengths)
    per_episode = dataset.steps.mean() / steps.mean() if not whole.all() else 1.0
    return replace(
        dataset,
        transitions=part,
        returns=returns,
        steps=steps,
        numbers=episode if dataset.numbers is None else dataset.numbers[episode],
        pieces_per_episode=per_episode,
        origins=dataset.origins and Origins(dataset.origins.files, *(own[rows] for own in dataset.origins[1:])),
        test=None if dataset.test is None else dataset.test[rows],
        teams=None if dataset.teams is None else dataset.teams[episode],
        reward=dataset.reward.take(rows),
        order=np.argsort(np.argsort(dataset.order[episode], kind="stable")),
    )


def _long_spans(first: np.ndarray, rows: int, longest: int) -> np.ndarray:
    spans = np.column_stack([first, np.append(first[1:], rows)])
    return spans[spans[:, 1] - spans[:, 0] > 2 * longest]


def set_aside(dataset: Dataset, segment: np.ndarray, split: Split, trained_on: np.ndarray) -> np.ndarray:
    """Returns a mask of whole segments, for the verdict. `trained_on` rows are avoided while there are others.

    "blocks" are blocks of time, spread over the log, and the latest first. "by_return" takes segments evenly from all
    ranks of return, whatever their order. "random" is only for the checkpoints that were trained under it.
    """
    _, first, place = np.unique(segment, return_index=True, return_inverse=True)
    if split == "random":
        order = np.random.default_rng(0).permutation(len(first))
    elif split == "blocks":
        age = np.argsort(np.lexsort((-first, -dataset.order[dataset.transitions.episode[first]])))
        order = np.lexsort((age, _spread_out(age * BLOCKS // len(age))))
    else:
        data = dataset.transitions
        ranked = np.lexsort((data.state[first, 0], np.bincount(place, data.reward)))
        order = ranked[np.argsort(_spread_out(np.arange(len(first)) + 0.5), kind="stable")]
    return _first_of(order, segment, VERDICT_SHARE, trained_on)


def _spread_out(places: np.ndarray) -> np.ndarray:
    """The golden ratio's multiples spread evenly, however many of them are taken."""
    return (places * 0.618) % 1


def _first_of(order: np.ndarray, segment: np.ndarray, share: float, trained_on: np.ndarray) -> np.ndarray:
    """Returns whole segments, or the end of a lone one."""
    names, lengths = np.unique(segment, return_counts=True)
    order = order[lengths[order] <= len(segment) / 2]
    fresh = order[~np.isin(names[order], segment[trained_on])]
    order = (fresh if len(fresh) else order)[: max(1, round(share * len(names)))]
    if len(order):
        return np.isin(segment, names[order])
    return np.arange(len(segment)) >= len(segment) - max(1, round(share * len(segment)))
