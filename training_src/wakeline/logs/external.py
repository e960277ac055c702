"""Works out which states the actions do not move, as far as the log alone can show."""

from dataclasses import replace

import numpy as np

from wakeline.logs.episodes.reward import STILL_SHARE
from wakeline.logs.episodes.transitions import Transitions
from wakeline.logs.findings import Findings
from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.job import Job

LONGEST_DELAY = 30  # In steps: how far back an action's effect is looked for.
FEWEST_SIZES = 20  # Of a state's moves. With fewer it may be a latch, of which only the timing can tell.


def external_states(job: Job, transitions: Transitions, names: list[str], findings: Findings) -> np.ndarray:
    """Says for each state, history included, whether it is external. `names` are the present ones."""
    present = replace(
        transitions, state=transitions.state[:, : len(names)], next_state=transitions.next_state[:, : len(names)]
    )
    external = _external(job, present, names, findings) | np.isin(names, list(job.logs.categories))
    return np.pad(external, (0, transitions.state.shape[1] - len(names)))


def _external(job: Job, transitions: Transitions, names: list[str], findings: Findings) -> np.ndarray:
    """Returns the declared external states, or else those that nearly always stand still, as set points do."""
    if job.logs.external is not None:
        external = np.zeros(len(names), bool)
        for declared in job.logs.external:
            named = np.array([declared in (name, name.rpartition("[")[0]) for name in names])
            if not named.any():
                raise Refusal(
                    f"[logs] external has {quoted(declared)}, which is no state. {suggestion(declared, names)}"
                )
            external |= named
        return external
    goes_on, pairs = ~transitions.terminal, zip(transitions.next_state.T, transitions.state.T, strict=True)
    still = np.array([np.count_nonzero((after == before) & goes_on) for after, before in pairs])
    external = (still > STILL_SHARE * np.count_nonzero(goes_on)) & ~np.isin(names, list(job.logs.categories))
    if external.any():
        external &= ~follows_the_actions(transitions)
    if external.any():
        message = (
            f"{listed(np.array(names)[external])} rarely changes between rows, so it is taken as external: "
            "something that the actions do not move. If that is wrong, declare [logs] external."
        )
        findings.info("external", message)
    return external


def _is_set_off(moved: np.ndarray, direction: np.ndarray, action: np.ndarray) -> bool:
    """Says whether the jumps go one way, as doses do, or come with an unusual action. The timing then tells their
    cause.
    """
    apart = np.abs(action[moved].mean(axis=0)) / (action.std(axis=0) + 1e-30)
    return bool(abs(direction[moved].mean()) > 0.5 or (apart > 1).any())


def follows_the_actions(data: Transitions) -> np.ndarray:
    """Says whether each state's next change goes with this action or an earlier one.

    Even a coarse sensor's does, or a latch's, or that of a state behind a dead time. A flag that never goes back within
    an episode, as after a trip, is taken to: it has too few moves to show that nothing sets it off.
    """
    data = data.take(np.flatnonzero(~data.terminal)[:100_000])
    follows = np.zeros(data.state.shape[1], bool)
    if not len(data):
        return follows
    state = np.column_stack([np.ones(len(data)), data.state - data.state.mean(axis=0)])
    both = np.column_stack([data.action, data.next_state - data.state])
    action, change = np.hsplit(both - state @ np.linalg.lstsq(state, both, rcond=None)[0], [data.action.shape[1]])
    for column, moves in enumerate((data.next_state - data.state).T):
        # When a set point is moved may go with the actions, as both go with the clock. Where it is moved to does not.
        moved, sizes = moves != 0, len(np.unique(moves))
        follows[column] = sizes == 2 == len(np.unique(data.next_state[:, column])) and not moved.all()
        is_rare = moved.mean() < 1 - STILL_SHARE and sizes > FEWEST_SIZES + state.shape[1]
        if is_rare and not _is_set_off(moved, np.sign(moves), action):
            change[:, column] = moved * (moves - state @ np.linalg.lstsq(state[moved], moves[moved], rcond=None)[0])
    for lag in range(min(LONGEST_DELAY + 1, len(data))):
        end = len(data) - lag
        earlier = action[:end] * (data.episode[:end] == data.episode[lag:])[:, None]
        spread = np.sqrt(np.square(earlier).T @ np.square(change[lag:]))
        follows |= (np.abs(earlier.T @ change[lag:]) > 4.2 * spread + 1e-9).any(axis=0)
    return follows
