"""Goes from a loop that was found to the job that would tune it."""

from collections.abc import Sequence

import numpy as np

from wakeline.control.recording import LONGEST_HARMLESS_HOLD, update_period
from wakeline.control.tag_names import OUTPUT, says
from wakeline.drafting.draft import Draft
from wakeline.drafting.guesses import guess_places, limits_of, only_counts, term, useless
from wakeline.drafting.loop_finding import FoundLoop, find_loops
from wakeline.drafting.survey import MOST_NAMES, Survey
from wakeline.drafting.trends import Trends, trends_of
from wakeline.logs.tables.long_format import NeedsPeriod
from wakeline.logs.tables.roles import time_columns
from wakeline_core.errors import quoted
from wakeline_core.job.file import job_from
from wakeline_core.job.logs import LogsSpec
from wakeline_core.names import loosely

_USUAL_PERIODS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)  # Seconds, as historians offer them.
MOVE_COST = 0.1  # Of the error that a move of the output would in the end make.


def guess_period(draft: Draft, refusal: NeedsPeriod) -> None:
    usual = [period for period in _USUAL_PERIODS if abs(period - refusal.period) < 0.2 * period]
    period = usual[0] if usual else float(f"{refusal.period:.2g}")
    draft.guess("period", period, "each tag has its own times, about this far apart.")


def loops_in(found: Survey, given: LogsSpec) -> tuple[Draft, Trends, list[FoundLoop]]:
    """The draft says only where the rows belong."""
    draft = Draft()
    guess_places(found, given, draft)
    draft.logs.pop("episode_period", None)
    for key, value in given.model_dump(exclude_unset=True).items():
        draft.know(key, value)

    def spec() -> LogsSpec:
        return job_from({"logs": {key: value for key, (value, _) in draft.logs.items()}}, "The draft", ()).logs

    placed = [*time_columns(spec()), spec().episode]
    numbers = {n: own for n, own in found.numbers.items() if own.shape[1] == 1 and n not in placed}
    if sum(np.isnan(own).mean() > 0.5 for own in numbers.values()) > len(numbers) / 2:  # Each row has one value.
        numbers = {name: own[~np.isnan(own[:, 0])] for name, own in numbers.items()}
    names = [n for n, own in numbers.items() if not useless(n, own, True)]
    spans = {n: np.array([np.nanmin(numbers[n]), np.nanmax(numbers[n])]) for n in names}
    counters = {n for n in names if only_counts(numbers[n][:, 0])}
    # A set point's ramp is told from a counter by a measurement that covers the same ground.
    covered = {
        n for n in counters for y in spans.keys() - counters if abs(spans[n] - spans[y]).sum() < np.ptp(spans[n]) / 2
    }
    # The output of a controller that gets no answer only ever rises, too.
    names = [n for n in names if n in covered or n not in counters or says(n, OUTPUT)]
    texts = {n: tuple({loosely(t): t for t in own}.values()) for n, own in found.names.items() if n not in placed}
    texts = {name: own for name, own in texts.items() if 1 < len(own) <= MOST_NAMES / 2}
    if len(names) < 2:
        return draft, Trends([], np.zeros((0, 0)), np.zeros(0, bool), {}), []
    try:
        trends = trends_of(spec(), names, texts)
    except NeedsPeriod as refusal:
        guess_period(draft, refusal)
        trends = trends_of(spec(), names, texts)
    return draft, trends, find_loops(trends)


def loop_job(places: Draft, found: Survey, trends: Trends, loops: Sequence[FoundLoop], remembers: bool) -> Draft:
    """Without a memory, the policy has the first release's inputs."""
    draft, costs = Draft(dict(places.logs)), []
    for loop in loops:
        measured = trends[loop.measurement]
        for name in loop.outputs:
            draft.actions[name] = _action(found, trends, loop, name, remembers)
        if loop.set_point:
            wanted = term(loop.set_point)
        else:
            holds = loop.explained > 0.95 or np.nanstd(measured) < 8 * np.nanstd(trends.moves(measured))
            wanted = f"{np.nanmedian(measured):.4g}" if holds else term(loop.measurement)
            draft.notes.append(
                f"NO SET POINT was found for {quoted(loop.measurement)}. Export it too or, if it never changes, put "
                "its value in the reward."
            )
        costs.append(f"-abs(next({term(loop.measurement)}) - {wanted})")
    tags = (tag for loop in loops for tag in (loop.measurement, loop.set_point, *loop.loads))
    states = [tag for tag in dict.fromkeys(tags) if tag and tag not in draft.actions]
    draft.guess("states", states, "each measurement, its set point, and loads that may upset it.")
    draft.guess("reward", " ".join(costs), "keep the measurement at its set point.")
    if angles := {name: turn for name, turn in trends.angles.items() if name in states}:
        draft.guess("angles", angles, "these wrap round, after so much. The reward sees them unwrapped.")
    if where := [f"{term(loop.where[0])} {loop.where[1]}" for loop in loops if loop.where]:
        draft.guess("where", " and ".join(dict.fromkeys(where)), "the rows in which the controller is in charge.")
    hold = min(update_period(np.nan_to_num(trends.moves(trends[loop.measurement]))) for loop in loops)
    if hold > LONGEST_HARMLESS_HOLD and "time" in draft.logs:
        draft.guess("period", hold * trends.period, "the measurement is renewed only so often, as an analyser's is.")
    if remembers:
        draft.guess("history", "auto", "a loop needs a memory, for its integral and its dead time.")
    draft.logs |= {key: own for key, own in places.logs.items() if not own[1]}
    return draft


def _action(
    found: Survey, trends: Trends, loop: FoundLoop, name: str, remembers: bool
) -> tuple[dict[str, object], str]:
    how = f"{loop.explained:.0%} of its moves follow the error" if name == loop.outputs[0] else "it shares the range"
    why, output = f"it holds {quoted(loop.measurement)}: {how}. ", trends[name]
    limits, because = limits_of(found.extremes[name], why)
    if "min" not in limits or not remembers:
        return limits, because
    low, high = np.nanmin(found.extremes[name]), np.nanmax(found.extremes[name])
    if low >= 0 and 10 < high <= 100:
        limits, because = {"min": 0, "max": 100}, f"{why}These limits take it for a percentage."
    most = min(2 * np.nanmax(np.abs(trends.moves(output))), np.ptp([limits["min"], limits["max"]]))
    cost = MOVE_COST * np.nanstd(trends[loop.measurement]) / np.nanstd(output)
    limits |= {"max_change": float(f"{most:.3g}"), "move_cost": float(f"{cost:.2g}")}
    return limits, f"{because} max_change is twice its largest logged move, and move_cost is the price of wear."
