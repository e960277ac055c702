"""Runs the search's tasks as Ray tasks, on any cluster. Ray runs one again elsewhere if its worker or node is lost."""

import functools
import io
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import ray
import torch

import wakeline
import wakeline_core
from wakeline.compute.clock import Deadline
from wakeline.compute.device import on_device, prepare_cpu
from wakeline.compute.ray_connection import connected
from wakeline.search.halving import SearchTask
from wakeline.search.worker import perform
from wakeline.training.problem import TrainingProblem
from wakeline_core.errors import Refusal, WakelineError, quoted
from wakeline_core.job import Job

RETRIES = 3  # Ray's own default.
EMPTY_CLUSTER_SECONDS = 60  # An autoscaler may still bring a node.

T = TypeVar("T")


class RayPool:
    overtime = 3.0  # Ray can take a minute to notice that a node is gone.

    def __init__(self, job: Job, address: str) -> None:
        self._job = job
        with ExitStack() as stack:
            stack.enter_context(connected(address, runtime_env=_runtime_env(job)))
            resources = ray.cluster_resources()
            kind = "GPU" if job.train.device != "cpu" and resources.get("GPU") else "CPU"
            if not resources.get(kind) or (job.train.device == "cuda" and kind != "GPU"):
                raise Refusal(
                    f"The Ray cluster at {address} has no {'GPU' if resources.get('CPU') else 'CPU'}s. Add a node."
                )
            self._stack = stack.pop_all()
        self._kind, self.device = kind, torch.device("cuda" if kind == "GPU" else "cpu")
        offered = resources[kind]
        self.count = int(min(offered, job.train.threads or offered, job.tune.candidates or offered))
        self.where = f"{self.count} {kind}s of the Ray cluster"
        # With max_calls at its default, a GPU's worker would import torch anew for each task.
        options = {"num_gpus": int(kind == "GPU"), "max_calls": 0, "max_retries": RETRIES, "retry_exceptions": True}
        self._remote, self._last_staffed = ray.remote(**options)(_perform), time.monotonic()

    def begin(self, problem: TrainingProblem) -> None:
        torch.save(problem, buffer := io.BytesIO())
        self._problem = [ray.put(buffer.getvalue())]  # In a list, Ray hands over the reference and not a copy.

    def is_aside(self, task: SearchTask) -> bool:
        return False

    def submit(self, task: SearchTask, deadline: Deadline) -> Future[bytes]:
        started = self._remote.remote(self._job, self._problem, self.device, pickle.dumps((task, deadline)))
        self._stack.callback(ray.cancel, started)
        return started.future()

    def outcome(self, future: Future[bytes]) -> bytes:
        try:
            return future.result()
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise WakelineError(
                f"A task keeps failing on the Ray cluster: {type(cause).__name__}: {quoted(cause, 300)}. "
                "Every node needs Wakeline's dependencies, and the same Python."
            ) from None

    def check(self) -> None:
        """Ray would wait for ever for nodes that are gone."""
        if ray.cluster_resources().get(self._kind):
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > EMPTY_CLUSTER_SECONDS:
            raise WakelineError(f"The Ray cluster has had no {self._kind}s for {EMPTY_CLUSTER_SECONDS} s. Add a node.")

    def close(self) -> None:
        self._stack.close()


def _runtime_env(job: Job) -> dict[str, list[object]]:
    """Every node gets Wakeline, and the modules or packages of the job's own code."""
    own = {reference.replace(".", ":").partition(":")[0] for reference in job.own_code}
    paths = [path for name in sorted(own) for path in Path(job.train.code_path or "").glob(name + "*")]
    return {"py_modules": [wakeline, wakeline_core, *(str(p) for p in paths if p.name.removesuffix(".py") in own)]}


@functools.lru_cache(1)
def _problem(stored: ray.ObjectRef, device: torch.device) -> TrainingProblem:
    return on_device(torch.load(io.BytesIO(ray.get(stored)), weights_only=False), device)


def _perform(job: Job, problem: list[ray.ObjectRef], device: torch.device, task: bytes) -> bytes:
    prepare_cpu(threads=1)
    return perform(job, _problem(problem[0], device), task)


def each_on_a_cluster(address: str, work: Callable[[Job], T], jobs: Sequence[Job]) -> Iterator[tuple[int, T]]:
    """Runs whole jobs, each with its place, as they end. Every node must reach their logs."""
    with connected(address, runtime_env=_runtime_env(jobs[0])):
        remote = ray.remote(max_retries=RETRIES)(work)
        places = {remote.remote(job): place for place, job in enumerate(jobs)}
        while places:
            (done,), _ = ray.wait(list(places))
            yield places.pop(done), ray.get(done)
