"""Makes laws from the settings that a job states, or that someone means to type."""

from dataclasses import replace

import numpy as np

from wakeline.control.forms import with_faceplate
from wakeline.control.laws import Law, PidLaw, Series
from wakeline.control.pid_recovery import static_terms
from wakeline.logs.dataset import Dataset
from wakeline_core.errors import Refusal, quoted, suggestion
from wakeline_core.job.controller import ControllerSpec
from wakeline_core.names import spelling


def stated_law(dataset: Dataset, series: Series, action: int, spec: ControllerSpec, found: Law | None) -> PidLaw | None:
    """What the `spec` does not say is kept from the law that was `found`."""
    period = dataset.control_period or 1.0
    scan = max(1, round(spec.scan_time / period)) if spec.scan_time else getattr(found, "scan", 1)
    if spec.p is None:
        return replace(found, scan=scan) if isinstance(found, PidLaw) else None
    where = f"[actions] controller of {quoted(dataset.action_names[action])}"
    if spec.measurement:
        names = dataset.state_names[: dataset.present_states]
        for name in (name for name in (spec.measurement, spec.set_point) if name and not spelling(name, names)):
            raise Refusal(f"{where} names {quoted(name)}, which is no state. {suggestion(name, names)}")
        y, wanted = (names.index(spelling(n, names) or "") if n else None for n in (spec.measurement, spec.set_point))
        assert y is not None
        if not found or (found.measurement, found.set_point) != (y, wanted):
            found = Law(action=action, measurement=y, set_point=wanted, target=float(np.median(series.state[:, y])))
    if not found:
        raise Refusal(f"{where} has settings, but its loop was not found. Give its measurement and set_point there.")
    error, move = found.error(series.state), series.changes(series.action[:, action])
    # The sum of an error drives the output one way, however seldom it is logged.
    answer = getattr(found, "integral", 0) or getattr(found, "proportional", 0) or move @ error
    sign, bare = (
        -1.0 if answer < 0 else 1.0,
        {name: getattr(found, name) for name in ("measurement", "set_point", "target")},
    )
    law = with_faceplate(PidLaw(action=action, **bare), spec, dataset, sign)
    if isinstance(found, PidLaw) and found.proportional * law.proportional > 0:
        law = with_faceplate(found, spec, dataset, sign)
    seen = ("is_exact", "acts_between_rows", "timing_doubt", "has_a_master") if isinstance(found, PidLaw) else ()
    law = replace(law, scan=scan, unexplained=0.0, **{name: getattr(found, name) for name in seen})
    return replace(law, bias=float(np.median(series.action[:, action] - static_terms(law, series.state))))


def is_faster_than_the_log(law: PidLaw, spec: ControllerSpec | None, period: float | None) -> bool:
    """It acts several times between two rows, and its integral adds more in that time than its gain does."""
    scans_faster = spec and spec.scan_time and period and spec.scan_time < period / 2
    return bool(scans_faster and abs(law.integral) > abs(law.proportional))
