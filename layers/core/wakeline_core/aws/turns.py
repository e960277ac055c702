"""Starts the named jobs that are due, a few at a time, so that fifty of them can share a quota of one instance."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from botocore.exceptions import ClientError

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.jobs import job_key, named_jobs
from wakeline_core.aws.launch import QuotaExceeded, launch
from wakeline_core.aws.records import TURN, Store, Turn
from wakeline_core.aws.schedule import has_a_run_going
from wakeline_core.aws.tuning_request import job_file_at
from wakeline_core.errors import Refusal, WakelineError
from wakeline_core.job.file import parse_job

LONGEST_SECONDS = 60  # Half of the launcher's time. The jobs that are left wait for its next call.
DAYS_AFTER_A_REFUSAL = 1
OWN_JOB = "(its own)"  # The stack's own job has a turn only where a quota has put its scheduled run off.


def launch_due_jobs(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns what became of each job that had its turn. The one that has waited longest goes first."""
    whole, started, told = Deployment.from_environment(environment), time.monotonic(), dict[str, str]()
    jobs = [whole, *map(whole.of_job, named_jobs(whole.store))]
    room = whole.settings.runs_at_once - sum(map(_is_busy, jobs))
    for turn, store in sorted(((_turn_of(job.store), job.store) for job in jobs), key=lambda own: own[0].taken):
        if room <= 0 or time.monotonic() - started > LONGEST_SECONDS:
            break
        # Two calls at once give the same id, and so start one run.
        event, taken = {"detail-type": "Scheduled Event", "id": str(turn.taken), "job": store.job}, datetime.now(UTC)
        try:
            if not (_is_due(store, turn) if store.job else turn.was_refused):
                continue
            launched = launch(event, environment)
        except QuotaExceeded as refusal:  # It keeps its place, for the next call.
            return told | {store.job or OWN_JOB: str(refusal)}
        except (WakelineError, ClientError) as error:  # One job's fault must not hold up the others.
            told[store.job or OWN_JOB], turn = str(error), Turn(taken=taken, was_refused=bool(store.job))
        else:
            told[store.job or OWN_JOB], turn = launched.skipped or launched.name, Turn(taken=taken)
            room -= not launched.skipped
        store.put(store.own(TURN), turn)
    return told


def _is_busy(job: Deployment) -> bool:
    with suppress(WakelineError):  # Its launch will say what is wrong with its records.
        return has_a_run_going(job)
    return False


def _turn_of(store: Store) -> Turn:
    with suppress(WakelineError):
        return store.get(store.own(TURN), Turn) or Turn()
    return Turn()


def _is_due(store: Store, turn: Turn) -> bool:
    uri = store.uri(job_key(str(store.job)))
    try:
        days = parse_job(job_file_at(store.s3, uri), uri).service.retrain_days
    except Refusal:  # Its launch will say what is wrong.
        days = DAYS_AFTER_A_REFUSAL
    wait = timedelta(days=min(days, DAYS_AFTER_A_REFUSAL) if turn.was_refused else days)
    return days > 0 and datetime.now(UTC) - turn.taken >= wait
