"""Starts the named jobs that are due, a few at a time, so that fifty of them can share a quota of one instance."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.jobs import job_key, named_jobs
from wakeline_core.aws.launch import QuotaExceeded, launch
from wakeline_core.aws.records import TURN, Store, Turn
from wakeline_core.aws.schedule import has_a_run_going
from wakeline_core.aws.tuning_request import job_file_at
from wakeline_core.errors import Refusal
from wakeline_core.job.file import parse_job

LONGEST_SECONDS = 60  # Half of the launcher's time. The jobs that are left wait for its next call.
DAYS_AFTER_A_REFUSAL = 1


def launch_due_jobs(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns what became of each job that had its turn. The one that has waited longest goes first."""
    whole, started, told = Deployment.from_environment(environment), time.monotonic(), {}
    jobs = [whole.of_job(name) for name in named_jobs(whole.store)]
    room = whole.settings.runs_at_once - sum(map(has_a_run_going, jobs))
    turns = [(job.store.get(job.store.own(TURN), Turn) or Turn(), job.store) for job in jobs]
    for turn, store in sorted(turns, key=lambda own: own[0].taken):
        if room <= 0 or time.monotonic() - started > LONGEST_SECONDS:
            break
        if not _is_due(store, turn):
            continue
        # Two calls at once give the same id, and so start one run.
        event, taken = {"detail-type": "Scheduled Event", "id": str(turn.taken), "job": store.job}, datetime.now(UTC)
        try:
            launched = launch(event, environment)
        except Refusal as refusal:
            told[str(store.job)], turn = str(refusal), Turn(taken=taken, was_refused=True)
            room *= not isinstance(refusal, QuotaExceeded)
        else:
            told[str(store.job)], turn = launched.skipped or launched.name, Turn(taken=taken)
            room -= not launched.skipped
        store.put(store.own(TURN), turn)
    return told


def _is_due(store: Store, turn: Turn) -> bool:
    uri = store.uri(job_key(str(store.job)))
    try:
        days = parse_job(job_file_at(store.s3, uri), uri).service.retrain_days
    except Refusal:  # Its launch will say what is wrong.
        days = DAYS_AFTER_A_REFUSAL
    wait = timedelta(days=min(days, DAYS_AFTER_A_REFUSAL) if turn.was_refused else days)
    return days > 0 and datetime.now(UTC) - turn.taken >= wait
