"""Logs a run to MLflow, if MLFLOW_TRACKING_URI is set. A fault there is a warning, and never costs the run."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wakeline_core.job import Job
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import REPORT_FILE, RESULT_FILE, Candidate, Result

TUNING_JOB_TAG, PARENT_TAG = "wakeline.tuning_job", "mlflow.parentRunId"
# By its own defaults, MLflow waits minutes for a server that is down, and prints links among the metrics.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

logger = logging.getLogger(__name__)


@contextmanager
def tracked(name: str, job: Job, tuning_job: str | None = None) -> Iterator["Tracker"]:
    tracker, status = Tracker(name, job, tuning_job), "FAILED"
    try:
        yield tracker
        status = "FINISHED"
    except (KeyboardInterrupt, SystemExit):
        status = "KILLED"
        raise
    finally:
        tracker.end(status)


class Tracker:
    def __init__(self, name: str, job: Job, tuning_job: str | None) -> None:
        self._client: Any = None
        self._tuning_job = tuning_job
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            return
        os.environ.update(_DEFAULTS | dict(os.environ))
        with self._guarded():
            from mlflow import MlflowClient

            self._client = MlflowClient()
            self._experiment = self._experiment_named(os.environ.get("MLFLOW_EXPERIMENT_NAME") or "wakeline")
            tags = {TUNING_JOB_TAG: tuning_job} if tuning_job else {}
            self._run = self._client.create_run(self._experiment, run_name=name, tags=tags).info.run_id
            self._log(self._run, params=job.train.model_dump(exclude={"code_path"}, exclude_none=True))

    def _experiment_named(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if not self._client.get_experiment_by_name(name):
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Trials start side by side.
                    raise
        return self._client.get_experiment_by_name(name).experiment_id

    def record(self, metrics: Mapping[str, float]) -> None:
        if self._client:
            with self._guarded():
                self._log(self._run, metrics, step=int(metrics.get("training_iteration", 0)))

    def conclude(self, result: Result, out: Path, is_a_search: bool = False) -> None:
        """A search's candidates become child runs, and so do its tuner's trials."""
        if not self._client:
            return
        with self._guarded():
            gain = {f"gain_{key}": value for key, value in (result.gain or ()) if key in ("estimate", "low", "high")}
            returns = {"logged_return": result.logged_return, "policy_return": result.estimated_return}
            tags = {"wakeline.verdict": result.verdict, "wakeline.policy_sha256": result.policy_sha256}
            self._log(self._run, gain | returns, tags=tags)
            if is_a_search:
                self._adopt_trials()
                for candidate in result.candidates:
                    self._add_child(candidate)
        if self._client:
            with self._guarded(gives_up=False):  # The artifact store has permissions of its own.
                for file in filter(Path.exists, (out / name for name in (POLICY_FILE, RESULT_FILE, REPORT_FILE))):
                    self._client.log_artifact(self._run, str(file))

    def _adopt_trials(self) -> None:
        if not self._tuning_job:
            return
        for trial in self._client.search_runs([self._experiment], f"tags.`{TUNING_JOB_TAG}` = '{self._tuning_job}'"):
            if trial.info.run_id != self._run:
                self._client.set_tag(trial.info.run_id, PARENT_TAG, self._run)
                if trial.info.status == "RUNNING":  # SageMaker stopped it, or took its instance away.
                    self._client.set_terminated(trial.info.run_id, "KILLED")

    def _add_child(self, candidate: Candidate) -> None:
        name, tags = f"{candidate.id} {candidate.algorithm}", {PARENT_TAG: self._run}
        child = self._client.create_run(self._experiment, run_name=name, tags=tags).info.run_id
        facts = candidate.model_dump(include={"algorithm", "picked", "from_tuner", "refined_from"}, exclude_none=True)
        metrics = candidate.model_dump(include={"estimated_return", "td_mse"})
        self._log(child, metrics, facts | candidate.settings, step=candidate.updates)
        self._client.set_terminated(child, "FAILED" if candidate.status == "diverged" else "FINISHED")

    def end(self, status: str) -> None:
        if self._client:
            with self._guarded():
                self._client.set_terminated(self._run, status)

    def _log(
        self,
        run: str,
        metrics: Mapping[str, float | None] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, str] | None = None,
        step: int = 0,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = round(1000 * time.time())
        self._client.log_batch(
            run,
            [Metric(key, float(value), now, step) for key, value in (metrics or {}).items() if value is not None],
            [Param(key, str(value)) for key, value in (params or {}).items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
        )

    @contextmanager
    def _guarded(self, gives_up: bool = True) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            self._client = None
            logger.warning("Warning: nothing is logged to MLflow: %s. Install the mlflow extra.", error)
        except Exception as error:  # Its text may hold the address, with a password.
            self._client = None if gives_up else self._client
            cause = getattr(error, "error_code", type(error).__name__)
            lost = "The run goes on without it" if gives_up else "The run's files are not uploaded"
            logger.warning("Warning: MLflow at MLFLOW_TRACKING_URI failed (%s). %s.", cause, lost)
