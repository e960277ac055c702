"""Draws the picture of a run."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from wakeline.report.drawing import WIDTH_INCHES, image, styled
from wakeline.simulators.railway.network import HEADINGS, Journeys


@styled
def runs(ours: list[Journeys], experts: list[Journeys]) -> str:
    """Draws the runs on the map in the middle of the ranking against the expert, and on the last."""
    ranked = np.argsort([a.arrived.sum() - b.arrived.sum() for a, b in zip(ours, experts, strict=True)], kind="stable")
    figure = Figure((WIDTH_INCHES, WIDTH_INCHES * 0.9))
    rows = figure.subplots(2, 2, gridspec_kw={"left": 0.02, "right": 0.98, "top": 0.95, "bottom": 0.02, "hspace": 0.12})
    for panels, kind, number in zip(rows, ("A typical", "Its worst"), ranked[[len(ranked) // 2, 0]], strict=True):
        for panel, who, journeys in zip(panels, (f"{kind} map", "The expert there"), (ours, experts), strict=True):
            own = journeys[number]
            title = f"{who}: {own.arrived.sum()} of {len(own.paths)} arrived, {own.deadlocked.sum()} deadlocked"
            panel.set_title(title, loc="left")
            _draw(panel, own)
    return image(figure)


def _draw(panel: Axes, journeys: Journeys) -> None:
    half, rails = np.array(HEADINGS) / 2, []
    for cell in np.argwhere(journeys.grid):
        for heading, leaving in itertools.product(range(4), repeat=2):
            if int(journeys.grid[tuple(cell)]) >> (15 - 4 * heading - leaving) & 1:
                rails.append(np.array([cell - half[heading], cell + half[leaving]])[:, ::-1])
    panel.add_collection(LineCollection(rails, colors="#d5dae0", linewidths=5, capstyle="round"))
    for number, (path, target) in enumerate(zip(journeys.paths, journeys.targets, strict=True)):
        colour, aside = f"C{number}", 0.4 * ((number + 0.5) / len(journeys.paths) - 0.5)
        panel.plot(target[1] + aside, target[0] + aside, "s", color=colour, markersize=8, markerfacecolor="none")
        if path:
            cells = np.array([*path, *[target] * bool(journeys.arrived[number])])
            row, column = (np.concatenate([cells[:1], (cells[1:] + cells[:-1]) / 2, cells[-1:]]) + aside).T
            panel.plot(column, row, "o-", color=colour, linewidth=1.3, markersize=5, markevery=[0])
            if journeys.deadlocked[number]:
                panel.plot(column[-1], row[-1], "X", color=colour, markersize=10, markeredgecolor="black")
    panel.set(aspect="equal", xlim=(-1, journeys.grid.shape[1]), ylim=(journeys.grid.shape[0], -1))
    panel.set_axis_off()
