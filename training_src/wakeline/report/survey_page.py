"""Writes survey.html: one sortable table of a site's loops, with a small trend for each."""

import base64
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from wakeline.report.templates import filled
from wakeline_core.result import Survey

WIDTH, HEIGHT = 160, 44  # Of a trend, in pixels.
_SORTING = """
for (const head of document.querySelectorAll("#loops th")) head.onclick = () => {
  const body = head.closest("table").tBodies[0], sign = head.ariaSort === "ascending" ? -1 : 1;
  const key = row => row.cells[head.cellIndex].dataset.key;
  const order = (a, b) => key(a) - key(b) || key(a).localeCompare(key(b));
  body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
};
"""


def survey_page(survey: Survey, trends: Mapping[str, Sequence[np.ndarray]]) -> str:
    """`trends` has each loop's measurement and any set point, by the measurement's name."""
    return filled(
        "report/survey.html.jinja",
        survey=survey,
        headline=f"{len(survey.loops)} loops, by what retuning would pay",
        lines={name: _lines(signals) for name, signals in trends.items()},
        size=(WIDTH, HEIGHT),
        script=_SORTING,
        script_hash=base64.b64encode(hashlib.sha256(_SORTING.encode()).digest()).decode(),
    )


def _lines(signals: Sequence[np.ndarray]) -> list[str]:
    """Returns each signal's points on one scale. A pixel has its lowest and highest value, so a fast swing shows."""
    known = [signal[~np.isnan(signal)] for signal in signals]
    low, high = min(own.min() for own in known), max(own.max() for own in known)
    lines = []
    for values in known:
        parts = np.array_split((HEIGHT - 2) * (high - values) / (high - low or 1) + 1, min(WIDTH, len(values)))
        lines.append(
            " ".join(
                f"{x * WIDTH / len(parts):.0f},{y:.0f}"
                for x, part in enumerate(parts)
                for y in (part.min(), part.max())
            )
        )
    return lines
