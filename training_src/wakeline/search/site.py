"""Holds each loop's result against the rest of its site: its master, the flows downstream, and the swings it shares."""

from collections.abc import Sequence
from typing import NamedTuple

from wakeline.control.tag_names import LEVEL, says
from wakeline.drafting.loop_finding import FoundLoop
from wakeline.drafting.site import masters_of, neighbours_of, sources_of
from wakeline.drafting.trends import Trends
from wakeline.judge.gate import AIMED_PEAK
from wakeline.search.laws_only import Retuned
from wakeline_core.errors import quoted
from wakeline_core.result import Result

LEAST_CUT = 0.1  # Of the error. A loop's own model misses the slowest paths through its neighbours.
CALM = 1.05  # Times today's deviation of a surge volume's output. A model is no surer than this.


class Place(NamedTuple):
    """Holds a loop's place in its site. Other loops go by their measurements."""

    master: str | None
    neighbours: list[str]
    oscillation_source: str | None
    is_a_surge_volume: bool


def settle(trends: Trends, loops: Sequence[FoundLoop], retuned: Sequence[Retuned | None]) -> list[Place]:
    """Returns each loop's place, and takes out of its result any settings or advice that the site speaks against."""
    names, masters = [loop.measurement for loop in loops], masters_of(trends, loops)
    neighbours = neighbours_of(trends, loops, masters)
    healths = {place: own.result.health[0] for place, own in enumerate(retuned) if own and own.result.health}
    periods = {place: own.oscillation.period / trends.period for place, own in healths.items() if own.oscillation}
    sources = sources_of(
        trends, loops, periods, {place for place, own in healths.items() if own.sticking} - set(masters.values())
    )
    for place, source in sources.items():
        if place != source and healths[place].fault == "oscillation":
            healths[place].step = {}
            healths[place].advice = (
                f"This swing runs through several loops, and seems to begin at {quoted(names[source])}. Mend it "
                "there first. To be sure, put that loop in manual for a cycle or two."
            )
    places = []
    for place, own in enumerate(retuned):
        logged = own and next((loop.logged for loop in own.result.loops), None)
        has_no_integral = getattr(logged, "integral_time", 1) is None
        is_surge = says(names[place], LEVEL) and (has_no_integral or bool(neighbours[place]))
        if own and is_surge:
            _keep_calm(own.result)
        if own and neighbours[place]:
            _worth_the_risk(own.result)
        if own and (master := masters.get(place)) is not None:
            _with_its_master(own, retuned[master], names[master])
        master_name, source_name = (names[of[place]] if place in of else None for of in (masters, sources))
        places.append(Place(master_name, [names[other] for other in neighbours[place]], source_name, is_surge))
    return places


def _keep_calm(result: Result) -> None:
    for figures in result.figures:
        before, after = figures.before.output_deviation, figures.after and figures.after.output_deviation
        if before and after and after > CALM * before:
            _withdraw(
                result,
                "surge_volume",
                f"This level seems to be a surge volume. Holding it closer would swing {quoted(figures.action)} "
                f"{after / before:.2g} times as far, and pass the upsets on.",
                "Leave it while it stays within its alarms. If it must be held closely, run wakeline tune on its job.",
            )


def _worth_the_risk(result: Result) -> None:
    for figures in result.figures:
        if figures.after and figures.after.mean_error > (1 - LEAST_CUT) * figures.before.mean_error:
            _withdraw(
                result,
                "too_close",
                f"Other settings would cut the error by under {LEAST_CUT:.0%}. That much can come back through the "
                "loops that this one disturbs.",
                "Keep the logged controller.",
            )


def _with_its_master(slave: Retuned, master: Retuned | None, name: str) -> None:
    """The gate has allowed for any master. Where this one's loop is known, it is closed around the new settings."""
    if slave.responses and master and master.responses:
        today, then = master.responses.peaks_over(slave.responses)
        if then > max(AIMED_PEAK, CALM * today):
            _withdraw(
                slave.result,
                "upsets_its_master",
                f"With other settings here, the peak sensitivity of its master {quoted(name)} would rise from "
                f"{today:.2g} to {then:.2g}.",
                "Retune the master first, and survey again.",
            )


def _withdraw(result: Result, cause: str, reason: str, next_step: str) -> None:
    if not any(loop.proposed for loop in result.loops):
        return
    result.verdict, result.cause, result.reason, result.next_step = "cannot_tell", cause, reason, next_step
    result.gain = result.gain_per_hour = None
    for figures in result.figures:
        figures.after = None
    for loop in result.loops:
        loop.proposed = loop.proposed_verdict = loop.proposed_gain = None
        loop.tunings = [tuning for tuning in loop.tunings if tuning.name == "logged"]
