"""Holds one tuning job: a random search over the request's ranges, within its limits."""

import logging
import math
import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from wakeline.cloud.local.trial import Runtime, Trial

log = logging.getLogger(__name__)


class TuningJob(threading.Thread):
    def __init__(self, request: dict[str, Any], runtime: Runtime) -> None:
        super().__init__(name=request["HyperParameterTuningJobName"], daemon=True)
        self.arn = runtime.arn("hyper-parameter-tuning-job", self.name)
        self.trials: list[Trial] = []
        self._request, self._runtime = request, runtime
        self._config = request["HyperParameterTuningJobConfig"]
        self._objective = self._config["HyperParameterTuningJobObjective"]
        self._status, self._created = "InProgress", datetime.now(UTC)
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        limits = self._config["ResourceLimits"]
        time_limit = threading.Timer(limits.get("MaxRuntimeInSeconds", 30 * 86_400), self.stop)
        time_limit.start()
        parallel = limits["MaxParallelTrainingJobs"]
        log.info("%s: starting %d trials.", self.name, limits["MaxNumberOfTrainingJobs"])
        cores = sorted(os.sched_getaffinity(0))
        with ThreadPoolExecutor(parallel) as pool:
            for lane in range(parallel):
                numbers = range(1 + lane, limits["MaxNumberOfTrainingJobs"] + 1, parallel)
                pool.submit(self._run_trials, numbers, cores[lane % len(cores) :: parallel])
        time_limit.cancel()
        best = self._best()
        self._status = "Stopped" if self._stopping.is_set() else "Completed" if best else "Failed"
        log.info("%s: %s.%s", self.name, self._status, f" The best model is {best.model_uri}" if best else "")

    def _run_trials(self, numbers: range, cores: list[int]) -> None:
        for number in numbers:
            if self._stopping.is_set() or self._has_converged():
                return
            values = _sample(
                self._config["ParameterRanges"], random.Random(f"{self._config.get('RandomSeed')}-{number}")
            )
            definition, objective = self._request["TrainingJobDefinition"], self._objective["MetricName"]
            trial = Trial(f"{self.name}-{number:03}", definition, values, objective, self._runtime)
            self.trials.append(trial)
            trial.run(self._stopping, cores)

    def _has_converged(self) -> bool:
        """Says whether, as SageMaker counts, so many trials in a row have not beaten the best by 1%."""
        criteria = self._config.get("TuningJobCompletionCriteria", {}).get("BestObjectiveNotImproving", {})
        sign, best, stalled = 1 if self._objective["Type"] == "Maximize" else -1, None, 0
        for trial in self.trials:
            if self._objective_status(trial) == "Succeeded":
                score = sign * trial.metrics[trial.objective]
                best, stalled = (score, 0) if best is None or score > best + abs(best) / 100 else (best, stalled + 1)
        return stalled >= criteria.get("MaxNumberOfTrainingJobsNotImproving", math.inf)

    def _best(self) -> Trial | None:
        sign = 1 if self._objective["Type"] == "Maximize" else -1
        scored = [trial for trial in self.trials if trial.status in ("Completed", "Stopped")]
        scored = [trial for trial in scored if trial.objective in trial.metrics]
        return max(scored, key=lambda trial: sign * trial.metrics[trial.objective], default=None)

    def summary(self, trial: Trial) -> dict[str, Any]:
        described = trial.describe()
        shared = ("TrainingJobName", "TrainingJobArn", "TrainingJobStatus", "CreationTime", "FailureReason")
        summary = {key: described[key] for key in shared if key in described}
        summary |= {"TuningJobName": self.name, "TunedHyperParameters": trial.tuned}
        summary["ObjectiveStatus"] = self._objective_status(trial)
        if summary["ObjectiveStatus"] == "Succeeded":
            value = trial.metrics[trial.objective]
            summary["FinalHyperParameterTuningJobObjectiveMetric"] = self._objective | {"Value": value}
        return summary

    def _objective_status(self, trial: Trial) -> str:
        if trial.status == "InProgress":
            return "Pending"
        return "Succeeded" if trial.status != "Failed" and trial.objective in trial.metrics else "Failed"

    def describe(self) -> dict[str, Any]:
        statuses = Counter(trial.status.replace("Failed", "NonRetryableError") for trial in self.trials)
        objectives = Counter(map(self._objective_status, self.trials))
        described = self._request | {
            "HyperParameterTuningJobArn": self.arn,
            "HyperParameterTuningJobStatus": self._status,
            "Strategy": self._config["Strategy"],
            "CreationTime": self._created,
            "TrainingJobStatusCounters": {
                name: statuses[name]
                for name in ("Completed", "InProgress", "RetryableError", "NonRetryableError", "Stopped")
            },
            "ObjectiveStatusCounters": {name: objectives[name] for name in ("Succeeded", "Pending", "Failed")},
        }
        if best := self._best():
            described["BestTrainingJob"] = self.summary(best)
        if self._status == "Failed":
            described["FailureReason"] = "No trial succeeded. Describe one to see why."
        return described


def _sample(ranges: dict[str, list[dict[str, Any]]], chance: random.Random) -> dict[str, str]:
    """Draws the hyperparameters as strings, which is how the service hands them over."""
    values = {span["Name"]: chance.choice(span["Values"]) for span in ranges.get("CategoricalParameterRanges", ())}
    for kind in ("Continuous", "Integer"):
        for span in ranges.get(f"{kind}ParameterRanges", ()):
            low, high, share = float(span["MinValue"]), float(span["MaxValue"]), chance.random()
            value = (
                low * (high / low) ** share if span.get("ScalingType") == "Logarithmic" else low + share * (high - low)
            )
            values[span["Name"]] = str(round(value) if kind == "Integer" else value)
    return values
