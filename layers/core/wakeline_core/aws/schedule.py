"""Finds whether a scheduled run is due, and which earlier run it can learn from."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from wakeline_core.aws.deployment import ACTIVE, Deployment
from wakeline_core.aws.records import LEDGER, Entry, Ledger, Outcome, Run, Summary, outcome_key, run_key
from wakeline_core.aws.settings import MOST_TRIALS
from wakeline_core.aws.tuning_request import Plan
from wakeline_core.errors import WakelineError

REMEMBERED_RUNS = 20  # Routine ones, and as many others.
TRIES_ON_THE_SAME_LOGS = 2  # One failure may be chance, and more would only cost money.
COMPARED_RUNS = 3  # The latest routine ones, for whether any log is new.
LAUNCHING = timedelta(minutes=3)  # Longer than the launcher may run.
# After this, a run that was never reported holds up no other.
LONGEST_WAIT_FOR_OUTCOME = timedelta(days=2)
_ATTEMPTS = 5  # At a conditional write, which another launch may win.


class Skip(NamedTuple):
    earlier: str  # The run that makes this one needless.
    reason: str


def _is_going(entry: Entry, job: dict[str, Any] | None, is_reported: bool) -> bool:
    """Says whether a run that has no outcome yet is still going."""
    now = datetime.now(UTC)
    if job is None:
        return now - entry.claimed < LAUNCHING
    waited = now - job.get("HyperParameterTuningEndTime", entry.claimed)
    return job["HyperParameterTuningJobStatus"] in ACTIVE or (is_reported and waited < LONGEST_WAIT_FOR_OUTCOME)


def has_a_run_going(deployment: Deployment) -> bool:
    store = deployment.store
    latest = (store.get(store.own(LEDGER), Ledger) or Ledger()).runs[-1:]
    return any(
        not store.fetch(outcome_key(entry.name))
        and _is_going(entry, deployment.tuning_job(entry.name), is_reported=bool(deployment.group))
        for entry in latest
    )


def _latest(entries: list[Entry]) -> list[Entry]:
    kinds = ([entry for entry in entries if entry.routine is routine] for routine in (True, False))
    kept = [entry for kind in kinds for entry in kind[-REMEMBERED_RUNS:]]
    return [entry for entry in entries if entry in kept]


class Schedule:
    """Works on the ledger as it was read. `claim` fails if another launch has changed it since."""

    def __init__(self, deployment: Deployment, plan: Plan) -> None:
        self._deployment, self._plan, self._key = deployment, plan, deployment.store.own(LEDGER)
        self._found_due: dict[str, str] | None = None  # On the ledger of this condition.
        self._read()

    def _read(self) -> None:
        store = self._deployment.store
        stored = store.fetch(self._key)
        self._condition = {"IfMatch": stored.etag} if stored else {"IfNoneMatch": "*"}
        ledger = store.parse(self._key, stored, Ledger) if stored else Ledger()
        self._others = [entry for entry in ledger.runs if entry.name != self._plan.name]

    def reason_to_skip(self) -> Skip | None:
        deployment, run = self._deployment, self._plan.run.summary
        ended: list[tuple[str, Summary, bool]] = []  # The latest routine runs first, and whether each failed.
        for entry in reversed(self._others):
            outcome = deployment.store.get(outcome_key(entry.name), Outcome)
            earlier = deployment.store.summary(entry.name) if not outcome or len(ended) < COMPARED_RUNS else None
            job = None if outcome else deployment.tuning_job(entry.name)
            if not outcome and _is_going(entry, job, is_reported=bool(earlier and earlier.group)):
                return Skip(entry.name, f"The run {entry.name} is still going.")
            if earlier and entry.routine and (outcome or job) and len(ended) < COMPARED_RUNS:
                ended.append((entry.name, earlier, bool(outcome and outcome.version is None)))

        same_logs = [(name, old, failed) for name, old, failed in ended if self._reads_nothing_new(run, name, old)]
        # A failure may have been SageMaker's, or may have been mended since.
        failures = [
            n for n, old, failed in same_logs if failed and (old.job_file, old.code) == (run.job_file, run.code)
        ]
        succeeded = [name for name, _, failed in same_logs if not failed]
        if succeeded or len(failures) >= TRIES_ON_THE_SAME_LOGS:
            latest = (succeeded or failures)[0]
            return Skip(latest, f"There are no new logs since the run {latest}.")
        self._found_due = self._condition
        return None

    def _reads_nothing_new(self, run: Summary, name: str, earlier: Summary) -> bool:
        """Says whether the logs are as before. Only where some were removed does it take the whole list to tell."""
        if run.objects >= earlier.objects:
            return run.digest == earlier.digest
        whole = self._deployment.store.get(run_key(name), Run)
        return bool(whole and self._plan.run.reads_nothing_new(whole))

    def parent(self) -> tuple[str | None, list[str]]:
        """Returns the tuning job whose search this one can go on from, or a note on why there is none."""
        earlier = next((entry for entry in reversed(self._others) if entry.routine), None)
        if not earlier:
            return None, []
        job = self._deployment.tuning_job(earlier.name)
        if not job or job["HyperParameterTuningJobStatus"] not in ("Completed", "Stopped"):
            problem = "did not finish"
        elif earlier.search != self._plan.search:
            problem = "had another objective or other hyperparameters"
        elif earlier.trials + self._plan.trials > MOST_TRIALS:
            problem = f"would take the count of trials past {MOST_TRIALS}"
        else:
            return earlier.name, []
        return None, [f"The search starts cold, because the last one, {earlier.name}, {problem}."]

    def claim(self, if_due: bool) -> Skip | None:
        """Enter the run in the ledger, unless it may only start `if_due`, and is not."""
        plan = self._plan
        for _ in range(_ATTEMPTS):
            if if_due and self._found_due != self._condition and (skip := self.reason_to_skip()):
                return skip
            entry = Entry(
                name=plan.name,
                claimed=datetime.now(UTC),
                routine=plan.run.routine,
                search=plan.search,
                trials=plan.trials,
            )
            if self._deployment.store.put(self._key, Ledger(runs=_latest([*self._others, entry])), **self._condition):
                return None
            self._read()
        raise WakelineError("Other launches keep changing the ledger. Try again.")

    @contextmanager
    def released_on_refusal(self) -> Iterator[None]:
        """After any other error the job may exist all the same, so the claim stands until it lapses."""
        try:
            yield
        except WakelineError:
            self._read()
            if "IfMatch" in self._condition:
                self._deployment.store.put(self._key, Ledger(runs=self._others), **self._condition)
            raise
