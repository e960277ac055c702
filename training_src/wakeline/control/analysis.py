"""Is the one way in to loop analysis: the laws, the baseline, each loop's health, and the findings about them."""

from dataclasses import replace

from wakeline.control.analysed_log import AnalysedLog
from wakeline.control.description import note_control
from wakeline.control.health import check_health
from wakeline.control.study import study_control
from wakeline.logs.dataset import Dataset
from wakeline.logs.findings import Findings


def analyse_loops(dataset: Dataset) -> AnalysedLog:
    """A log that has been analysed comes back as it is."""
    if isinstance(dataset, AnalysedLog):
        return dataset
    log, findings = AnalysedLog.of(dataset, study_control(dataset) if len(dataset.transitions) else None), Findings()
    note_control(log, findings)
    health = check_health(log, findings)
    return replace(log, health=health, findings=[*dataset.findings, *findings.entries])
