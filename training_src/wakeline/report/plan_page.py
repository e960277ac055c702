"""Writes plan.html: what to do on the plant, for how long, and what to expect."""

from collections.abc import Sequence
from typing import Any

from wakeline.judge.planning import Signal
from wakeline.report.drawing import MODEL, POLICY, image, strips_for, styled
from wakeline.report.templates import filled

SHOWN_HOLDS, MOST_SIGNALS = 30, 4  # What can be read in one chart.


@styled
def render_plan(plan: Any, signals: Sequence[Signal]) -> str:
    shown, steps = plan.signals[:MOST_SIGNALS], int(SHOWN_HOLDS * max(signal.hold for signal in signals))
    titles = [title for own in shown for title in (f"Add to {own.column}", f"Upset of {own.state}")]
    figure, strips = strips_for(titles, "steps")
    for signal, given, answer in zip(signals, strips[::2], strips[1::2], strict=False):
        given.plot(signal.offsets[:steps], color=POLICY, drawstyle="steps-post")
        answer.plot(signal.upset[:steps], color=MODEL)
    return filled("report/plan.html.jinja", headline="A test for the plant", plan=plan, chart=image(figure))
