"""The search's tasks as Ray Tune trials, on any cluster. A trial whose node is lost runs again elsewhere."""

import functools
import io
import logging
import os
import queue
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import ray
import torch
from ray import tune
from ray.tune.search import Searcher

import wakeline
import wakeline_core
from wakeline.compute.device import on_device, prepare_cpu
from wakeline.compute.ray_connection import connected
from wakeline.training.problem import Problem
from wakeline.training.search.worker import perform
from wakeline_core.errors import Refusal, WakelineError, quoted
from wakeline_core.job import Job

RETRIES = 3
EMPTY_CLUSTER_SECONDS = 60  # An autoscaler may still bring a node.
_QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}

_AGAIN = "A task failed or was lost with its worker, and runs again."

logger = logging.getLogger(__name__)


class RayPool:
    overtime = 3.0  # Ray can take a minute to notice that a node is gone.

    def __init__(self, job: Job, address: str, deadline: float) -> None:
        self._job, self._deadline = job, time.time() + deadline - time.monotonic()  # Only the wall clock is shared.
        with ExitStack() as stack:
            stack.enter_context(connected(address, runtime_env={"py_modules": [wakeline, wakeline_core]}))
            resources = ray.cluster_resources()
            kind = "GPU" if job.train.device != "cpu" and resources.get("GPU") else "CPU"
            if not resources.get(kind) or (job.train.device == "cuda" and kind != "GPU"):
                raise Refusal(
                    f"The Ray cluster at {address} has no {'GPU' if resources.get('CPU') else 'CPU'}s. Add a node."
                )
            self._stack = stack.pop_all()
        self._kind, self.device = kind, torch.device("cuda" if kind == "GPU" else "cpu")
        self.count = int(
            min(resources[kind], job.train.threads or resources[kind], job.tune.candidates or resources[kind])
        )
        self.where = f"{self.count} {kind}s of the Ray cluster"
        self._feed = _Feed()
        self._tuning: threading.Thread | None = None
        self._last_staffed = time.monotonic()

    def begin(self, problem: Problem) -> None:
        torch.save(problem, buffer := io.BytesIO())
        os.environ.update(_QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(self.count)})
        shared = {
            "job": self._job,
            "problem": ray.put(buffer.getvalue()),
            "device": self.device,
            "deadline": self._deadline,
        }
        trainable = tune.with_resources(tune.with_parameters(_trial, shared=shared), {self._kind: 1})
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(search_alg=self._feed, num_samples=-1, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeline-")),
                callbacks=[_Recoveries()],
                stop=_Stopper(self._feed),
                verbose=0,
            ),
        )
        self._tuning = threading.Thread(target=self._fit, args=(tuner,), daemon=True)
        self._tuning.start()

    def _fit(self, tuner: tune.Tuner) -> None:
        try:
            tuner.fit()
        except Exception as error:
            self._feed.failure = quoted(error, 300)

    def submit(self, task: bytes) -> Future[bytes]:
        self._feed.waiting.put(_Order(task, future := Future[bytes]()))
        return future

    def check(self) -> None:
        """Tune returns normally when trials fail, and waits for ever for nodes that are gone."""
        if self._feed.failure or not (self._tuning and self._tuning.is_alive()):
            raise WakelineError(
                f"A task keeps failing on the Ray cluster: {self._feed.failure}. "
                "Every node needs Wakeline's dependencies, and the same Python."
            )
        if ray.cluster_resources().get(self._kind):
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > EMPTY_CLUSTER_SECONDS:
            raise WakelineError(f"The Ray cluster has had no {self._kind}s for {EMPTY_CLUSTER_SECONDS} s. Add a node.")

    def close(self) -> None:
        self._feed.closed = True
        if self._tuning:
            self._tuning.join(30)
        self._stack.close()


class _Order(NamedTuple):
    task: bytes
    future: Future[bytes]
    failures: int = 0


class _Feed(Searcher):
    """Suggests whatever the schedule has submitted, and hands back the results."""

    def __init__(self) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self.waiting: queue.SimpleQueue[_Order] = queue.SimpleQueue()
        self.failure: str | None = None
        self.closed = False
        self._running: dict[str, _Order] = {}

    def suggest(self, trial_id: str) -> Any:
        if self.closed or self.waiting.empty():
            return Searcher.FINISHED if self.closed else None
        self._running[trial_id] = self.waiting.get()
        return {"task": ray.put(self._running[trial_id].task)}

    def _retry(self, trial_id: str, cause: str) -> None:
        """Tune's own retries leave out a trial whose node is lost as it starts."""
        order = self._running.pop(trial_id, None)
        if self.closed:
            return
        if order and order.failures < RETRIES:
            logger.warning(_AGAIN)
            self.waiting.put(order._replace(failures=order.failures + 1))
        elif order:
            self.failure = cause

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error or not result:
            self._retry(trial_id, "its worker died, or could not start")
        elif "failure" in result:
            self._retry(trial_id, result["failure"])
        else:
            self._running.pop(trial_id).future.set_result(result["outcomes"])

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings in order to resume, which `tune` does not do.

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Stopper(tune.Stopper):
    def __init__(self, feed: _Feed) -> None:
        self._feed = feed

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._feed.closed


class _Recoveries(tune.Callback):
    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        logger.warning(_AGAIN)  # Tune itself retries where a node was shut down in good order.


@functools.lru_cache(1)
def _problem(stored: ray.ObjectRef, device: torch.device) -> Problem:
    return on_device(torch.load(io.BytesIO(ray.get(stored)), weights_only=False), device)


def _trial(config: dict[str, Any], shared: dict[str, Any]) -> None:
    prepare_cpu(threads=1)
    report: dict[str, object]
    try:
        problem, task = _problem(shared["problem"], shared["device"]), ray.get(config["task"])
        report = {"outcomes": perform(shared["job"], problem, task, lambda: shared["deadline"] - time.time())}
    except Exception as error:  # Tune keeps a trial's error in a file, and does not pass it on.
        report = {"failure": f"{type(error).__name__}: {quoted(error, 300)}"}
    tune.report(report)
