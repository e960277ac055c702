"""Holds what all charts share. Each becomes the address of an inline SVG image."""

import base64
import io
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

LOGGED, POLICY, MODEL = "#8a94a0", "#0b66c3", "#c2570c"
MOST_PANELS, COLUMNS = 12, 3  # What can be read on one page.
WIDTH_INCHES = 9  # The page's own.
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser's fonts cover more scripts than matplotlib's.
    "svg.hashsalt": "wakeline",
    "text.parse_math": False,  # A dollar in a column's name is a dollar.
}
styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


def image(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About those missing glyphs.
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def panels_for(titles: Sequence[str], height: float = 2.0) -> tuple[Figure, list[Axes]]:
    """Makes panels with fixed margins: a computed layout takes longer than all the drawing."""
    titles = titles[:MOST_PANELS]
    columns = min(COLUMNS, max(2, len(titles)))
    rows = -(-len(titles) // columns)
    figure = Figure((WIDTH_INCHES, rows * height + 0.4))
    inch = 1 / figure.get_figheight()
    grid = figure.add_gridspec(
        rows, columns, left=0.08, right=0.98, top=1 - 0.3 * inch, bottom=0.5 * inch, wspace=0.3, hspace=0.55
    )
    panels = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    return figure, _titled(panels, titles)


def strips_for(titles: Sequence[str], time_unit: str) -> tuple[Figure, list[Axes]]:
    """Makes strips one above the other, as on a trend screen."""
    figure = Figure((WIDTH_INCHES, 1.6 * len(titles) + 0.5))
    inch = 1 / figure.get_figheight()
    grid = figure.add_gridspec(len(titles), 1, left=0.08, right=0.98, top=1 - 0.3 * inch, bottom=0.5 * inch, hspace=0.5)
    strips = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    strips[-1].set_xlabel(time_unit)
    return figure, _titled(strips, titles)


def _titled(panels: list[Axes], titles: Sequence[str]) -> list[Axes]:
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title("".join(filter(str.isprintable, title))[:36], loc="left")
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.yaxis.set_major_locator(MaxNLocator(3))
    return panels
