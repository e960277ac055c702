"""From ordered rows to episodes and transitions. A cut is no terminal, and no transition spans a reset."""

from dataclasses import dataclass

import numpy as np

from wakeline.logs.dataset import Transitions
from wakeline.logs.layout import Layout
from wakeline.logs.rows import Rows, jumps_among
from wakeline_core.errors import quoted
from wakeline_core.result import Finding


@dataclass(frozen=True)
class Episodes:
    transitions: Transitions
    returns: np.ndarray
    steps: np.ndarray
    across_resets: int


def build_episodes(
    rows: Rows, run: np.ndarray, layout: Layout, reward_in_next_row: bool, findings: list[Finding]
) -> Episodes:
    count = len(rows)
    following = np.minimum(np.arange(count) + 1, count - 1)
    last = np.append(np.diff(run) != 0, True) | rows.terminal | rows.truncated
    if layout.next_states:
        joins_up = rows.joins_up()
        if not layout.episode:
            last |= ~joins_up
    episode = np.cumsum(last) - last
    terminal = rows.terminal
    if layout.episode and (held := (terminal[:-1] & terminal[1:] & (np.diff(run) == 0)).sum()):
        message = (
            f"{quoted(layout.terminal)} stays true for {held:,} rows after their episode has ended. Each counts as "
            "an episode of one step, which lowers the mean return. Leave those rows out of the log."
        )
        findings.append(Finding(severity="warning", message=message))
    if layout.terminal_may_be_time_limit:
        terminal = _without_time_limit(terminal, episode, layout, findings)

    reset = np.zeros(count, bool)
    if layout.next_states:
        next_state = rows.next_state
        marked_end = rows.terminal | rows.truncated
        reset = (last & joins_up | marked_end) & ~terminal & _resets_before_logging(rows, last & joins_up, ~last)
        usable = ~reset
        if reset.any():
            message = (
                f"In the last row of {reset.sum():,} episodes the next state is the first state of the following "
                "episode. Those transitions are counted, but not learned from."
            )
            findings.append(Finding(severity="info", message=message))
    else:
        next_state = rows.state[np.where(last, np.arange(count), following)]
        usable = ~last | terminal

    reward = rows.reward
    if reward_in_next_row:
        # A row then tells the outcome of the action before it: its reward, and whether the process ended.
        reward, terminal, usable = np.where(last, 0.0, reward[following]), terminal[following], usable & ~last
    transitions = Transitions(rows.state, rows.action, reward, next_state, terminal, episode, rows.propensity).take(
        usable
    )
    steps = np.bincount(episode) - reward_in_next_row
    return Episodes(transitions, np.bincount(episode, weights=reward), steps, int(reset.sum()))


def _resets_before_logging(rows: Rows, joined_ends: np.ndarray, ordinary: np.ndarray) -> bool:
    """Whether the logger wrote an episode's last next state after the reset.

    A plant that runs on through the end of a shift joins up with the following episode too, but takes
    an ordinary step there.
    """
    if not joined_ends.any() or not ordinary.any():
        return False
    return bool(jumps_among(rows.next_state - rows.state, joined_ends, ordinary).mean() > 0.25)


def _without_time_limit(
    terminal: np.ndarray, episode: np.ndarray, layout: Layout, findings: list[Finding]
) -> np.ndarray:
    """Episodes that are done at the very same step, which none outlasts, met a time limit."""
    lengths = np.bincount(episode)
    limit = lengths.max()
    at_limit = terminal & (lengths[episode] == limit)
    if limit == 1 or at_limit.sum() < 2:
        return terminal
    message = (
        f"{quoted(layout.terminal)} ends {at_limit.sum():,} episodes at step {limit:,}, and none runs longer. "
        "That is taken as a time limit, not as the end of the process."
    )
    findings.append(Finding(severity="info", message=message))
    return terminal & ~at_limit
