"""Goes from a finished tuning job to a registered version.

An event only says which run to look at. Each step goes by what SageMaker and S3 say now, so events may be
repeated, late, out of order or lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from wakeline_core.aws import tokens, watching
from wakeline_core.aws.account import cpu_image
from wakeline_core.aws.artifact import Artifact, DamagedArtifact, fetch_artifact
from wakeline_core.aws.comparison import comparison_name, comparison_request
from wakeline_core.aws.deployment import ACTIVE, Deployment, score
from wakeline_core.aws.jobs import named_jobs
from wakeline_core.aws.records import APPROVALS, Approvals, Outcome, Summary, error_code, outcome_key, run_key
from wakeline_core.aws.registry import APPROVED, PENDING, REJECTED, Registry
from wakeline_core.aws.trial import LONGEST_NAME, WINNER_CHANNELS
from wakeline_core.errors import Refusal
from wakeline_core.result import LAW_FAR_AHEAD, REPORT_FILE, Result

MOST_ARTIFACTS_TRIED = 10  # So that a run of damaged ones cannot outlast the Lambda.
_CONTENT_TYPES = {"json": "application/json", "html": "text/html; charset=utf-8"}
_UNCHANGED = "The serving policy is unchanged."
_STATUS_WORDS = {APPROVED: "is approved", PENDING: "waits for approval", REJECTED: "is rejected"}


def promote(event: object, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns what became of each run that was looked at. An event that names no job stands for all the latest runs."""
    whole = Deployment.from_environment(environment)
    if not whole.group:
        raise Refusal("MODEL_PACKAGE_GROUP is not set, so there is nowhere to register a policy. Set it.")
    given = event if isinstance(event, dict) else {}
    detail = given["detail"] if isinstance(given.get("detail"), dict) else {}
    if name := detail.get("HyperParameterTuningJobName") or detail.get("TrainingJobName"):
        return _after_a_job(whole, str(name))
    if group := detail.get("ModelPackageGroupName"):
        _note_switch(whole.of_job(str(group).lower().removeprefix(whole.group.lower()).removeprefix("-") or None))
        return {}

    states, failures = {}, []
    for job in (None, *named_jobs(whole.store)):
        deployment = whole.of_job(job)
        try:
            if given.get("watch"):
                states[f"watch {job}" if job else "watch"] = watching.start_watching(deployment)
                continue
            _note_switch(deployment)
            watching.start_watching(deployment, only_if_waiting=True)
            names = deployment.latest_runs()
        except Exception as error:  # One job's or run's trouble must not hold up the others.
            failures.append(error)
            continue
        for name in names:
            try:
                states[name] = _Promotion(deployment, name).advance()
            except Exception as error:
                failures.append(error)
    if failures:
        raise failures[0]
    return states


def _after_a_job(whole: Deployment, name: str) -> dict[str, str]:
    """Every job of a run begins with the run's name."""
    run = whole.store.summary(name[:LONGEST_NAME])
    deployment = whole.of_job(run.job if run else None)
    if not run or run.group != deployment.group:
        return {name: "not a run of this deployment"}
    if name.endswith(watching.SUFFIX):
        return {name: watching.report_watching(deployment, name)}
    _note_switch(deployment)
    return {name[:LONGEST_NAME]: _Promotion(deployment, name[:LONGEST_NAME]).advance()}


def _note_switch(deployment: Deployment) -> None:
    registry = deployment.registry
    assert registry
    before = registry.order()
    now = [version.number for version in registry.approved(before)]
    if before[-1:] != now[-1:]:
        version, _, problems = registry.serving()
        subject = f"version {version.number} serves" if version else "no policy serves"
        earlier = f"Before, it was version {before[-1]}." if before else "Before, there was none."
        deployment.notify(subject, " ".join([f"In {registry.group}, {subject} now. {earlier}", *problems]))
    if before != now:
        deployment.store.put(deployment.store.own(APPROVALS), Approvals(versions=now))


@dataclass
class _Promotion:
    deployment: Deployment
    name: str

    @property
    def registry(self) -> Registry:
        assert self.deployment.registry
        return self.deployment.registry

    def advance(self) -> str:
        store = self.deployment.store
        if outcome := store.get(outcome_key(self.name), Outcome):
            return outcome.subject
        run = store.summary(self.name)
        if not run or run.group != self.registry.group:
            return "not a run of this deployment"
        job = self.deployment.tuning_job(self.name)
        if not job or job["HyperParameterTuningJobStatus"] in ACTIVE:
            return self._while_tuning(job) if job else "not started"
        if run.hosts > 1:
            tokens.withdraw(self.deployment.client("ssm"), self.name)
        comparison = self.deployment.training_job(comparison_name(self.name))
        if comparison and comparison["TrainingJobStatus"] in ACTIVE:
            return "comparing"
        ended = self._register(run, job, comparison) if comparison else self._start_comparison(run, job)
        if isinstance(ended, str):
            return ended
        # Told before it is noted: a fault between the two repeats a message, and loses none.
        self.deployment.notify(ended.subject, ended.message)
        store.put(outcome_key(self.name), ended)
        _note_switch(self.deployment)
        if run.job and (launcher := self.deployment.settings.launch_function):  # The next job's turn has come.
            self.deployment.send(launcher, {"due": True})
        return ended.subject

    def _while_tuning(self, job: dict[str, Any]) -> str:
        if job["HyperParameterTuningJobStatus"] != "InProgress" or not self._law_far_ahead(self._winners(job, 1)[0]):
            return "tuning"
        try:
            self.deployment.sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=self.name)
        except ClientError as error:
            if error_code(error) != "ValidationException":  # It has ended meanwhile.
                raise
        return "stopping early"

    def _law_far_ahead(self, winners: list[Artifact]) -> list[str]:
        return [own.message for best in winners[:1] for own in best.result.findings if own.kind == LAW_FAR_AHEAD]

    def _winners(self, job: dict[str, Any], count: int) -> tuple[list[Artifact], list[str]]:
        """Returns the best trials' artifacts that are whole, and what went wrong with others."""
        trials = self.deployment.trials(job)
        failed = [trial for trial in trials if trial["TrainingJobStatus"] == "Failed"]
        reasons = dict.fromkeys(trial.get("FailureReason", "No reason was given.").strip()[:400] for trial in failed)
        problems = [f"{len(failed)} of {len(trials)} trials failed: {' '.join(list(reasons)[:3])}"] if failed else []
        winners: list[Artifact] = []
        for trial in [trial for trial in trials if score(trial) is not None][:MOST_ARTIFACTS_TRIED]:
            described = self.deployment.training_job(trial["TrainingJobName"]) or {}
            try:
                winners.append(self._artifact_of(described))
            except DamagedArtifact as damage:
                problems.append(f"The trial {trial['TrainingJobName']} was passed over: {damage}")
            if len(winners) == count:
                break
        return winners, problems

    def _artifact_of(self, training_job: dict[str, Any]) -> Artifact:
        if not (uri := training_job.get("ModelArtifacts", {}).get("S3ModelArtifacts")):
            raise DamagedArtifact("It left no model.")
        return fetch_artifact(self.deployment.store.s3, uri)

    def _start_comparison(self, run: Summary, job: dict[str, Any]) -> Outcome | str:
        winners, problems = self._winners(job, len(WINNER_CHANNELS))
        if not winners:
            ending = (
                f"The tuning job {self.name} is {job['HyperParameterTuningJobStatus'].lower()}, with no usable policy."
            )
            parts = [ending, job.get("FailureReason", ""), *problems, _UNCHANGED]
            return Outcome(subject="a run gave no policy", message="\n".join(filter(None, parts)))
        version, serving, _ = self.registry.serving()
        incumbent = (version.number, serving.uri) if version and serving else None
        request = comparison_request(job, [winner.uri for winner in winners], incumbent, run)
        try:
            self.deployment.sagemaker.create_training_job(**request)
        except ClientError as error:
            if error_code(error) == "ResourceLimitExceeded":
                return self._wait_for_quota(error.response["Error"].get("Message", ""))
            if error_code(error) != "ResourceInUse":
                raise
        return "comparing"

    def _wait_for_quota(self, message: str) -> str:
        if not self.deployment.store.fetch(told := run_key(self.name, "quota-notice")):
            self.deployment.notify(
                "a quota is exhausted",
                f"The winner of {self.name} cannot be compared yet, because a SageMaker quota is used up: {message} "
                "It is tried again every hour. Ask for more in Service Quotas, or let other jobs finish.",
            )
            self.deployment.store.put(told, b"")
        return "waiting for a quota"

    def _register(self, run: Summary, job: dict[str, Any], comparison: dict[str, Any]) -> Outcome:
        winners, problems = self._winners(job, 1)
        try:
            if comparison["TrainingJobStatus"] != "Completed":
                raise DamagedArtifact(comparison.get("FailureReason") or "It was stopped.")
            artifact = self._artifact_of(comparison)
        except DamagedArtifact as damage:  # A trial's policy has not been through the choice of a safe one.
            parts = [f"The closing job of {self.name} gave no result. {damage}", *problems, _UNCHANGED]
            return Outcome(subject="a run gave no policy", message="\n".join(parts))

        status, why = self._decide(run, artifact.result)
        store, verdicts = self.deployment.store, _verdicts(artifact.result)
        for file, content in artifact.files.items():
            kind = _CONTENT_TYPES.get(file.rpartition(".")[2], "application/octet-stream")
            store.put(run_key(self.name, file), content, ContentType=kind)
        image = cpu_image(comparison["AlgorithmSpecification"]["TrainingImage"], self.deployment.settings)
        version = self.registry.register(self.name, artifact, image, status, " ".join(verdicts))
        subject = f"version {version.number} {_STATUS_WORDS[version.status]}"
        lines = [
            f"The run {self.name} has ended, and {subject}. {why * (version.status == status)}",
            *verdicts,
            *run.notes,
            *problems,
        ]
        if job["HyperParameterTuningJobStatus"] == "Stopped":
            lines += [f"The tuner was stopped early. {message}" for message in self._law_far_ahead(winners)]
        if artifact.result.trials:
            lines.append(artifact.result.trials.text)
        lines += [
            finding.message for finding in artifact.result.findings if finding.kind in ("cold_start", "logs_changed")
        ]
        if REPORT_FILE in artifact.files:
            lines.append(f"The report: {store.uri(run_key(self.name, REPORT_FILE))}")
        if version.status == PENDING:
            lines.append(f"To serve it: wakeline approve {version.number}{self.deployment.options}")
        return Outcome(subject=subject, message="\n".join(lines), version=version.number)

    def _decide(self, run: Summary, result: Result) -> tuple[str, str]:
        rival = result.versus_serving
        verdicts = {result.verdict, *([rival.verdict] if rival else [])}
        if "worse" in verdicts:
            return REJECTED, "It is worse than what it would replace."
        if verdicts != {"better"}:
            return PENDING, "The evidence does not show that it is better."
        if (run.approval or self.deployment.settings.approval) == "manual":
            return PENDING, "The evidence is in its favour."
        if not run.routine:
            return PENDING, "It is better, but by a job file or logs that are not the deployment's own."
        approved = self.registry.approved()
        if (rival.version if rival else None) != (approved[-1].number if approved else None):
            return PENDING, "It is better, but was not compared with the version that is approved now."
        return APPROVED, "It is better on every comparison."


def _verdicts(result: Result) -> list[str]:
    lines = [f"Against {result.yardstick.against}: {result.verdict}, {result.gain_text}. {result.reason}"]
    if rival := result.versus_serving:
        lines.append(f"Against version {rival.version}: {rival.verdict}, {rival.gain_text}. {rival.reason}")
    return lines
