"""Holds the tuning and training calls of SageMaker's API. moto answers them with made-up trials, or not at all."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from wakeline.cloud.local.trial import Runtime, Trial
from wakeline.cloud.local.tuning_job import TuningJob
from wakeline_core.aws.api_limits import violations

Json = dict[str, Any]


class ApiError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Single(NamedTuple):
    """This is a training job that is no tuner's trial."""

    trial: Trial
    thread: threading.Thread
    stopping: threading.Event


class TuningService:
    def __init__(self, runtime: Runtime, service_model: Any) -> None:
        self._runtime = runtime
        self._model = service_model
        self._single: dict[str, _Single] = {}
        self._jobs: dict[str, TuningJob] = {}
        self._lock = threading.Lock()

    def operations(self) -> dict[str, Callable[[Json], Json]]:
        return {
            "CreateHyperParameterTuningJob": self._create,
            "CreateTrainingJob": self._create_single,
            "DescribeHyperParameterTuningJob": lambda request: self._job(request).describe(),
            "DescribeTrainingJob": self._describe_trial,
            "ListHyperParameterTuningJobs": self._list_jobs,
            "ListTrainingJobsForHyperParameterTuningJob": self._list_trials,
            "StopHyperParameterTuningJob": self._stop,
            "StopTrainingJob": self._stop_single,
        }

    def ended(self) -> set[tuple[str, str]]:
        """Returns the jobs that have ended, each with the key under which SageMaker's event names it."""
        with self._lock:
            jobs, trials = list(self._jobs.values()), [single.trial for single in self._single.values()]
        trials += [trial for job in jobs for trial in job.trials]
        tuners = {("HyperParameterTuningJobName", job.name) for job in jobs if not job.is_alive()}
        return tuners | {("TrainingJobName", trial.name) for trial in trials if trial.status != "InProgress"}

    def close(self) -> None:
        for single in list(self._single.values()):
            single.stopping.set()
            single.thread.join()
        for job in list(self._jobs.values()):
            job.stop()
        for job in list(self._jobs.values()):
            job.join()

    def _validate(self, operation: str, request: Json) -> None:
        if problems := list(violations(request, self._model.operation_model(operation).input_shape)):
            raise ApiError("ValidationException", " ".join(problems))

    def _create_single(self, request: Json) -> Json:
        self._validate("CreateTrainingJob", request)
        name = request["TrainingJobName"]
        definition = request | {"StaticHyperParameters": request.get("HyperParameters", {})}
        trial, stopping = Trial(name, definition, {}, "", self._runtime), threading.Event()
        thread = threading.Thread(target=trial.run, args=(stopping, sorted(os.sched_getaffinity(0))), daemon=True)
        with self._lock:
            if self._single.setdefault(name, _Single(trial, thread, stopping)).trial is not trial:
                raise ApiError("ResourceInUse", f"A training job named {name} already exists.")
            thread.start()
        return {"TrainingJobArn": self._runtime.arn("training-job", name)}

    def _create(self, request: Json) -> Json:
        self._validate("CreateHyperParameterTuningJob", request)
        job = TuningJob(request, self._runtime)
        with self._lock:
            if self._jobs.setdefault(job.name.lower(), job) is not job:
                raise ApiError("ResourceInUse", f"A tuning job named {job.name} already exists.")
            job.start()
        return {"HyperParameterTuningJobArn": job.arn}

    def _job(self, request: Json) -> TuningJob:
        name = request["HyperParameterTuningJobName"]
        if name.lower() not in self._jobs:
            raise ApiError("ResourceNotFound", f"There is no tuning job named {name}.")
        return self._jobs[name.lower()]

    def _stop(self, request: Json) -> Json:
        self._job(request).stop()
        return {}

    def _stop_single(self, request: Json) -> Json:
        if not (single := self._single.get(request["TrainingJobName"])):
            raise ApiError("ValidationException", "Requested resource not found.")
        single.stopping.set()
        return {}

    def _describe_trial(self, request: Json) -> Json:
        if single := self._single.get(request["TrainingJobName"]):
            return single.trial.describe()
        for job in list(self._jobs.values()):
            for trial in job.trials:
                if trial.name == request["TrainingJobName"]:
                    return trial.describe()
        raise ApiError("ValidationException", "Requested resource not found.")

    def _list_jobs(self, request: Json) -> Json:
        jobs = [job.describe() for job in reversed(list(self._jobs.values()))]
        jobs = [job for job in jobs if request.get("NameContains", "") in job["HyperParameterTuningJobName"]]
        return _page(request, "HyperParameterTuningJobSummaries", jobs, "HyperParameterTuningJobStatus")

    def _list_trials(self, request: Json) -> Json:
        job = self._job(request)
        trials = [job.summary(trial) for trial in job.trials]
        if request.get("SortBy") == "FinalObjectiveMetricValue":
            key = "FinalHyperParameterTuningJobObjectiveMetric"
            trials = sorted((trial for trial in trials if key in trial), key=lambda trial: trial[key]["Value"])
        if request.get("SortOrder") == "Descending":
            trials.reverse()
        return _page(request, "TrainingJobSummaries", trials, "TrainingJobStatus")


def _page(request: Json, key: str, items: list[Json], status_key: str) -> Json:
    items = [item for item in items if request.get("StatusEquals") in (None, item[status_key])]
    start = int(request.get("NextToken", 0))
    end = start + request.get("MaxResults", 10)
    return {key: items[start:end]} | ({"NextToken": str(end)} if end < len(items) else {})
