"""Works out which column plays which part, by its name and its values."""

import keyword
import re

import numpy as np

from wakeline.drafting.draft import Draft
from wakeline.drafting.survey import MOST_NAMES, Survey
from wakeline.logs.formats.timestamps import is_time_of_day
from wakeline.logs.tables.clocks import is_epoch
from wakeline.logs.tables.missing import is_sentinel
from wakeline.logs.tables.roles import known_state, time_columns
from wakeline.logs.tables.usual_names import is_from_aws_sample
from wakeline_core.errors import Refusal, listed
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import called, loosely, spelling

MOST_DISCRETE_VALUES, MOST_MISSING_SHARE = 8, 0.3  # Guesses, which the draft states for its user to check.
FEWEST_ROWS_A_DAY = 12  # With fewer, a day is too short to be an episode.
# Patterns for a name's words, the surest first.
_EPISODE = (
    r"(episode|eps|run|batch|lot|trial|session|cycle|charge|experiment|trajectory)( (id|no|number|nr|num|index|idx))?",
)
_TIME = (
    r"(time ?step|step|t|tick|ts|t stamp)",
    r"(time|timestamp|datetime|clock time|zeit|seconds|minutes?|hours?)( .*)?",
)
_TERMINAL = (r"(is |next )?(done|terminals?|terminated|tripped|trip|failed|ended)",)
_REWARD = (r"rewards?|r", r".*\b(reward|profit|revenue|margin|click)s?\b.*")
_COST = (r".*\b(cost|loss|penalty)s?\b.*",)
_TARGET = (r".*\b(target|goal|wanted|set ?point|reference|ref|sp|soll\w*)\b.*",)
_ACTION = (
    r".*\b(actions?|command|cmd|control|decision|mv|op|u)\b.*|a",
    r".*\b(pump|valve|heater|pwm|force|throttle|damper|duty|dose|relay|relais|fan|cooling|heating|order|servers)s?\b.*",
    r".*\b(sp|set ?point|speed|torque|power|output|volts?|price)\b.*",
)
_NO_CATEGORY = (r".*\b(quality|validity|comments?|notes?|remarks?|operator|user|source)\b.*",)
_BOOKKEEPING = (
    r".*\b(id|index|idx|epoch|version|propensity|unnamed|truncat\w+|timeouts?)\b.*"
    r"|column \d+|action (value|source)",
)


def guess(found: Survey, given: LogsSpec) -> Draft:
    draft = Draft()
    if known_state(found.columns):
        draft.actions["actions"] = limits_of(found.extremes["actions"], "")
        return draft
    guess_places(found, given, draft)
    placed = {name for value, _ in draft.logs.values() for name in np.ravel(value).tolist()}
    placed |= {spelling(name, found.columns) for name in [*time_columns(given), given.episode or ""]}
    free = [name for name in found.numbers if name not in placed]
    if terminal := called(_TERMINAL, free)[:1]:
        draft.guess("terminal", terminal[0], "true where the process really ended, not where logging stopped.")
    paid = [name for name in free if name == spelling(given.reward or "", free)] or called(_REWARD, free)[:1]
    cost = [] if paid else called(_COST, free)[:1]

    free = [name for name in free if name not in terminal + paid + cost]
    later = {name: own for name in free if (own := spelling(f"next_{name}", free) or spelling(f"{name}_next", free))}
    categories = {name: texts for name in found.names if name not in placed and (texts := _categories(found, name))}
    for name in () if found.tags_in else found.columns:
        if name not in (*placed, *categories) and name not in found.numbers:
            draft.left_out[name] = "it holds times" if name in found.timestamps else "it holds no numbers"
    draft.left_out |= {name: why for name in free if (why := useless(name, found.numbers[name]))}
    free = [name for name in free if name not in draft.left_out and name not in later.values()]
    if len(free) < 2:
        raise Refusal(
            f"A job needs a state and an action, but the only columns of changing numbers are {listed(free) or 'none'}."
            " Check the path, or write the job by hand, with [logs] states and [actions]."
        )

    named = called(_ACTION, [name for name in free if name not in (given.states or ())])
    # Where no name helps: the last column that is mostly held still, or else the last.
    unnamed = min(reversed(free), key=lambda name: _change_share(found.numbers[name]) > 0.2)
    actions = named[: len(free) - 1] or [unnamed]
    why = "its name suggests that the controller sets it. " if named else "no name suggests an action, so check this. "
    draft.actions = {name: limits_of(found.extremes[name], why) for name in actions}
    if len(actions) > 3:
        draft.actions = {name: limits_of(found.extremes[name], why, continuous=True) for name in actions}
    states = [name for name in free if name not in actions]
    why = "what is known when deciding. Remove what is measured only afterwards."
    draft.guess("states", [*states, *categories], why)
    if categories:
        draft.guess("categories", categories, "states that are one of a few names, such as a grade or a mode.")
    elif all(name in later for name in states):
        draft.guess("next_states", [later[name] for name in states], "each row holds its own next state.")
    _guess_reward(found, draft, states, paid, cost)
    return draft


def guess_places(found: Survey, given: LogsSpec, draft: Draft) -> None:
    if found.tags_in:
        draft.guess("tag", found.tags_in, "the log has one record for each tag and time.")
    episode = called(_EPISODE, found.columns)
    if episode:
        draft.guess("episode", episode[0], "rows with one value here are one run of the plant.")
    stamps = [name for name in found.timestamps if name not in episode[:1]]
    stamps = [name for name in stamps if len(set(found.sample[name])) > 1 or ":" not in found.sample[name][0]] or stamps
    rising = [
        name for name, values in found.numbers.items() if (np.diff(values[:, 0]) > 0).sum() > 0.8 * (len(values) - 1)
    ]
    epochs = [name for name, values in found.numbers.items() if is_epoch(values[:, 0])]
    # T is as often a temperature.
    named = [name for name in found.columns if name in rising or len(name) > 1]
    steps = called(_TIME[:1], named) if episode else []
    time = (
        steps
        or stamps
        or called(_TIME, epochs or named)
        or epochs
        or [n for n in rising if n == found.columns[0] and _is_even(found.numbers[n])]
    )
    if not time:
        return
    clocks = [name for name in stamps if is_time_of_day(found.sample[name])]
    dates = [name for name in stamps if not any(":" in cell for cell in found.sample[name])]
    apart = not steps and clocks and dates and len(clocks) + len(dates) == len(stamps)
    why = "it orders the rows, and shows where some are missing."
    draft.guess("time", [dates[0], clocks[0]] if apart else time[0], why)
    if time[0] in stamps and not (episode or given.episode) and (apart or time[0] not in clocks):
        days = {re.split(r"[T ]\d+:", cell)[0] for cell in found.sample[dates[0] if apart else time[0]]}
        if len(found.sample[time[0]]) >= FEWEST_ROWS_A_DAY * len(days):
            draft.guess(
                "episode_period", "day", "no column names a run, so each day is one. Remove this for one long run."
            )


def _is_even(values: np.ndarray) -> bool:
    steps = np.diff(values[:, 0])
    return bool(np.mean(np.abs(steps / np.nanmedian(steps) - 1) < 0.2) > 0.8)


def _categories(found: Survey, name: str) -> list[str]:
    """Returns a column's categories, or None for notes, which most rows lack, and for a name that says it is
    no state.
    """
    names, cells = {loosely(text): text for text in found.names[name]}, found.sample[name]
    usual = all(cell.strip() for cell in cells) and not called((*_BOOKKEEPING, *_NO_CATEGORY), [name])
    return sorted(names.values()) if usual and 2 <= len(names) <= min(MOST_NAMES, len(cells) / 5) else []


def _change_share(values: np.ndarray) -> float:
    return float((np.diff(values, axis=0) != 0).mean())


def useless(name: str, values: np.ndarray, may_rest: bool = False) -> str | None:
    """A set point `may_rest`, or ramp one way."""
    known = values[~np.isnan(values).any(axis=1)]
    if len(known) < (1 - MOST_MISSING_SHARE) * len(values) or not len(known):
        return f"it is missing in {1 - len(known) / max(1, len(values)):.0%} of the rows"
    # Damaged lines may spoil a cell or two.
    usual = np.median(known, axis=0)
    if (known != usual).any(axis=1).sum() <= len(known) // 2000 and (not may_rest or is_sentinel(usual[0])):
        return (
            f"it is constant at {usual[0]:.10g}"
            + ", a sentinel value for a sensor that is not connected" * is_sentinel(usual[0])
        )
    if called(_BOOKKEEPING, [name]):
        return "its name suggests bookkeeping"
    if not may_rest and only_counts(known[:, 0]):
        way = "rises" if np.sign(np.diff(known[:, 0])).sum() > 0 else "falls"
        return f"it only ever {way}, as a counter or a clock does"
    return None


def only_counts(values: np.ndarray) -> bool:
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return bool(len(steps) >= 50 and abs(steps.sum()) > max(0.995 * np.count_nonzero(steps), len(steps) / 10, 20))


def limits_of(values: np.ndarray, why: str, continuous: bool = False) -> tuple[dict[str, object], str]:
    def plain(numbers: np.ndarray) -> list[float]:
        return [int(x) if x == int(x) and abs(x) < 2**53 else x for x in numbers.tolist()]

    distinct = np.unique(values[~np.isnan(values)])
    if not continuous and values.shape[1] == 1 and 2 <= len(distinct) <= MOST_DISCRETE_VALUES:
        return {"values": plain(distinct)}, f"{why}It took only these values; if it can take any, give min and max."
    if len(distinct) < 2:
        return {}, f"{why}It never varies. Give its limits, as in {{ min = 0, max = 10 }}."
    # Rounded outwards, to three figures.
    unit = 10.0 ** (np.floor(np.log10(distinct[-1] - distinct[0])) - 2)
    low, high = (
        np.array([float(f"{x:.12g}") for x in ends * unit])
        for ends in (
            np.floor(np.nanmin(values, axis=0) / unit + 1e-5),
            np.ceil(np.nanmax(values, axis=0) / unit - 1e-5),
        )
    )
    limits = {key: plain(ends) if len(ends) > 1 else plain(ends)[0] for key, ends in (("min", low), ("max", high))}
    return dict(limits), f"{why}These limits are the logged range. Put in those that are safe."


def term(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def states_its_aim(found: Survey) -> bool:
    return bool(known_state(found.columns) or called((*_REWARD, *_COST), found.numbers))


def _guess_reward(found: Survey, draft: Draft, states: list[str], paid: list[str], cost: list[str]) -> None:
    def first(name: str) -> str:
        return term(name) + "[0]" * (found.numbers[name].shape[1] > 1)

    if paid:
        draft.guess("reward", paid[0], "higher is better.")
    elif cost:
        draft.guess("reward", f"-{first(cost[0])}", "a cost, so lower is better.")
    else:
        targets = called(_TARGET, states)[:1]
        state = next((name for name in states if name not in targets), states[0])
        aim = (
            first(targets[0]) if targets and state != targets[0] else f"{np.nanmedian(found.numbers[state][:, 0]):.4g}"
        )
        why = "THE LOG HAS NO REWARD, and this one is made up. Write what you want of the plant; higher is better."
        draft.guess("reward", f"-abs(next({first(state)}) - {aim})", why)
    if paid and is_from_aws_sample(found.columns):
        draft.guess("reward_row", "next", "the AWS sample's records hold the reward of the step before.")
