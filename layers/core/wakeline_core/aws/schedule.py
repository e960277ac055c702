"""Whether a scheduled run is due, and which earlier run it can learn from."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from wakeline_core.aws.deployment import ACTIVE, Deployment
from wakeline_core.aws.plan import Plan
from wakeline_core.aws.records import LEDGER, Entry, Ledger, Run, outcome_key, run_key
from wakeline_core.aws.settings import MOST_TRIALS
from wakeline_core.errors import WakelineError

REMEMBERED_RUNS = 20
LAUNCHING = timedelta(minutes=3)  # Longer than the launcher may run.
# After this, a run that was never reported holds up no other.
LONGEST_WAIT_FOR_OUTCOME = timedelta(days=2)
_ATTEMPTS = 5


class Skip(NamedTuple):
    earlier: str  # The run that makes this one needless.
    reason: str


class Schedule:
    """Works on the ledger as it was read. `claim` fails if another launch has changed it since."""

    def __init__(self, deployment: Deployment, plan: Plan) -> None:
        self._deployment, self._plan = deployment, plan
        self._read()

    def _read(self) -> None:
        store = self._deployment.store
        stored = store.fetch(LEDGER)
        self._condition = {"IfMatch": stored.etag} if stored else {"IfNoneMatch": "*"}
        ledger = store.parse(LEDGER, stored, Ledger) if stored else Ledger()
        self._others = [entry for entry in ledger.runs if entry.name != self._plan.name]

    def reason_to_skip(self) -> Skip | None:
        deployment, now, latest = self._deployment, datetime.now(UTC), None
        for entry in reversed(self._others):
            if deployment.store.fetch(outcome_key(entry.name)):
                latest = latest or (entry if entry.routine else None)
                continue
            job, run = deployment.tuning_job(entry.name), deployment.store.get(run_key(entry.name), Run)
            if job is None:
                going = now - entry.claimed < LAUNCHING
            else:
                waited = now - job.get("HyperParameterTuningEndTime", entry.claimed)
                unreported = bool(run and run.group) and waited < LONGEST_WAIT_FOR_OUTCOME
                going = job["HyperParameterTuningJobStatus"] in ACTIVE or unreported
            if going:
                return Skip(entry.name, f"The run {entry.name} is still going.")
            latest = latest or (entry if job and entry.routine else None)
        earlier = deployment.store.get(run_key(latest.name), Run) if latest else None
        if earlier and earlier.logs_at == self._plan.run.logs_at and set(self._plan.run.logs) <= set(earlier.logs):
            return Skip(earlier.name, f"There are no new logs since the run {earlier.name}.")
        return None

    def parent(self) -> tuple[str | None, list[str]]:
        """The tuning job whose search this one can go on from, or a note on why there is none."""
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
            if if_due and (skip := self.reason_to_skip()):
                return skip
            entry = Entry(
                name=plan.name,
                claimed=datetime.now(UTC),
                routine=plan.run.routine,
                search=plan.search,
                trials=plan.trials,
            )
            if self._deployment.store.put(
                LEDGER, Ledger(runs=[*self._others, entry][-REMEMBERED_RUNS:]), **self._condition
            ):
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
                self._deployment.store.put(LEDGER, Ledger(runs=self._others), **self._condition)
            raise
