"""Runs `wakeline check`: all that can be tested for nothing, and then a tiny run from event to served action."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from botocore.exceptions import ClientError

from wakeline.cloud.remote.account_checks import NotChecked, quotas, training_role
from wakeline.cloud.remote.jobs import CHECK_JOB
from wakeline.cloud.remote.runs import follow, stop
from wakeline.logs import read_logs
from wakeline.logs.tables.usual_names import with_usual_names
from wakeline_core.aws import s3 as storage
from wakeline_core.aws.budget import cost_text
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.jobs import job_file_uri, job_key
from wakeline_core.aws.registry import APPROVED, REJECTED
from wakeline_core.aws.s3 import S3Object, S3Uri
from wakeline_core.aws.settings import Settings
from wakeline_core.aws.trial import JOB_FILE
from wakeline_core.aws.tuning_request import beside, job_file_at, job_from_settings, modules_beside
from wakeline_core.errors import Refusal, WakelineError, listed
from wakeline_core.job import Job
from wakeline_core.job.file import parse_job
from wakeline_core.policy import POLICY_FILE, Policy

MOST_READ_BYTES = 2**28  # Of the logs. Their columns show in far less.
SERVING_SECONDS = 30  # For an approval to reach the serving function.
_TINY = {
    "train": {"training_iterations": 2, "updates_per_iteration": 50},
    "tune": {"candidates": 2, "minutes": 2},
    "judge": {"model_updates": 200},
    "service": {"retrain_days": 0, "approval": "manual"},
}
_TINY_ONLINE = {"online": {"rounds": 1}, "tune": {}}


class Check:
    def __init__(self, environment: Mapping[str, str], job: str | None, tell: Callable[[str], None]) -> None:
        self._settings, self._tell = Settings.from_environment(environment), tell
        self._deployment = Deployment.of(self._settings, environment).of_job(job)
        self._uri = job_file_uri(self._deployment.store, self._settings.job_uri)
        self._request: dict[str, Any] = {}
        self._as_read: Job | None = None  # With no job file, what the logs' own columns said.

    def run(self, with_a_trial: bool) -> None:
        """The paid part starts only if the rest has passed."""
        passed = [self._step("Launcher", self._launcher), self._step("Logs", self._logs)]
        if self._request:
            passed.append(self._step("Training role", lambda: training_role(self._deployment, self._request)))
            passed.append(self._step("Quotas", lambda: quotas(self._deployment, self._request)))
        if not all(passed):
            raise Refusal("The stack is not ready. Nothing was started.")
        if with_a_trial and not self._step("A tiny run", self._tiny_run):
            raise Refusal("The stack is not ready.")
        self._tell("The stack is ready." if with_a_trial else "Nothing is wrong so far. No trial was run.")

    def _step(self, title: str, step: Callable[[], str]) -> bool:
        try:
            self._tell(f"ok       {title}: {step()}")
        except NotChecked as reason:
            self._tell(f"skipped  {title}: {reason}")
        except (WakelineError, ClientError) as error:
            self._tell(f"FAILED   {title}: {error}")
            return False
        return True

    def _launcher(self) -> str:
        reply = self._deployment.ask(self._settings.launch_function, {"job": self._deployment.job, "dry_run": True})
        self._request = reply["Request"]
        kind = self._request["TrainingJobDefinition"]["ResourceConfig"]["InstanceType"]
        cost = cost_text(reply["InstanceHours"], kind, self._settings.price)
        return " ".join([f"it reads the job and the logs. A run can use at most {cost}.", *reply.get("Notes", ())])

    def _job(self) -> Job:
        if not self._uri:
            return job_from_settings(self._settings)
        job = parse_job(job_file_at(self._deployment.store.s3, self._uri), self._uri)
        if job.has_logs and "://" not in job.logs.path:
            return job.with_logs(path=self._settings.data_location)
        return job

    def _logs(self) -> str:
        job, s3 = self._job(), self._deployment.store.s3
        if not job.has_logs or (job.simulator and not job.actions):
            raise NotChecked("only the simulator knows this job's columns.")
        selection, size, objects = storage.select(s3, S3Uri.parse(job.logs.path), "logs"), 0, list[S3Object]()
        for item in selection.objects:
            if size < MOST_READ_BYTES:
                size += item.size
                objects.append(item)
        with tempfile.TemporaryDirectory() as scratch:
            storage.download(s3, selection.prefix, objects, Path(scratch))
            job = job.with_logs(path=scratch)
            try:
                if not self._uri:
                    job = with_usual_names(job)
                    self._as_read = job.with_logs(path=self._settings.data_location)
                dataset = read_logs(job.with_logs(more_paths=(), decisions_of=self._deployment.job))
                dataset.require_usable()
            except Refusal as refusal:
                hint = "" if self._uri else " Or describe the logs in a job file, at jobs/job.toml in the bucket."
                raise Refusal(str(refusal).replace(scratch, str(selection.prefix).rstrip("/")) + hint) from None
        return (
            f"{len(objects):,} of {len(selection.objects):,} files were read, with {len(dataset.transitions):,} "
            f"transitions. The actions are {listed(dataset.action_names)}."
        )

    def _tiny_run(self) -> str:
        own = self._deployment.of_job(CHECK_JOB)
        written = self._tiny_job_files()
        try:
            for key, content in written.items():
                own.store.put(key, content)
            event = {"job": CHECK_JOB, "id": str(time.time()), "max_tuning_jobs": 1, "cold": True}
            name = own.ask(self._settings.launch_function, event)["TuningJobName"]
            outcome = follow(own, name, lambda line: self._tell(f"         {line}"))
            if outcome.version is None:
                raise Refusal(outcome.message)
            return self._served(own, name)
        finally:
            stop(own, None)
            for key in written:
                own.store.s3.delete_object(Bucket=own.store.bucket, Key=key)

    def _tiny_job_files(self) -> dict[str, bytes]:
        """Returns the job with little to train, and its own modules, by their keys in the bucket."""
        job, uri, key = self._as_read or self._job(), self._uri, job_key(CHECK_JOB)
        if uri and job.logs.more_paths:
            job = job.with_logs(more_paths=tuple(beside(uri, path) for path in job.logs.more_paths))
        if uri and job.simulator and job.simulator.data:
            job = job.with_simulator(data={name: beside(uri, path) for name, path in job.simulator.data.items()})
        document = job.document()
        for section, keys in (_TINY | (_TINY_ONLINE if job.simulator else {})).items():
            document[section] = document.get(section, {}) | keys
        has_modules = uri and job.own_code and not job.train.code_path
        modules = modules_beside(self._deployment.store.s3, str(uri), job) if has_modules else {}
        files = modules | {JOB_FILE: tomlkit.dumps(document).encode()}
        return {key.removesuffix(JOB_FILE) + name: content for name, content in files.items()}

    def _served(self, own: Deployment, name: str) -> str:
        assert own.registry
        version = own.registry.version_of(name)
        assert version
        artifact = own.registry.artifact(version)
        info = Policy(artifact.files[POLICY_FILE]).info
        request = {"job": CHECK_JOB, "policy_version": version.number}
        request |= {"inputs": [info.state_min or [0] * len(info.states)], "last_action": [info.action_min]}
        own.registry.set_status(version, APPROVED)
        try:
            deadline = time.monotonic() + SERVING_SECONDS
            while True:
                try:
                    own.ask(self._settings.serve_function, request)
                    break
                except Refusal:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(2)
        finally:
            own.registry.set_status(version, REJECTED)
        device = artifact.result.provenance.device if artifact.result.provenance else None
        return f"it trained on {device}, and its policy was registered in {own.group}, served, and rejected again."
