"""Runs `wakeline audit`: print what was read from the logs, or from a built-in simulator's data, and what is wrong."""

from wakeline.audit.summary import audit_logs
from wakeline.control.analysed_log import AnalysedLog
from wakeline.logs import read_logs
from wakeline.report import terminal
from wakeline_core.job import Job


def audit(job: Job, as_json: bool) -> None:
    if job.simulator and job.simulator.task_spec and job.simulator.task_spec.data and not job.has_logs:
        from wakeline.online.tasks.task import open_task

        print(terminal.findings_text(open_task(job.simulator).findings, as_json))
        return
    dataset = read_logs(job)
    report = audit_logs(AnalysedLog.of(dataset) if job.simulator else dataset)
    print(report.model_dump_json(indent=2) if as_json else terminal.audit_text(report))
    dataset.require_usable()
