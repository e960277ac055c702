"""Keeps SageMaker's script-mode contract: SM_* variables in; a policy, metrics and a failure file out."""

import json
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from wakeline.cloud.hosts.cluster import Hosts
from wakeline.compute.ray_connection import require_ray
from wakeline.report import terminal
from wakeline_core.aws.records import RUN_FILE, Run
from wakeline_core.aws.s3 import S3Uri, relative_key
from wakeline_core.aws.trial import (
    CANDIDATE_CHANNEL,
    CODE_CHANNEL,
    JOB_CHANNEL,
    JOB_FILE,
    RUN_CHANNEL,
    SIMULATOR_CHANNEL,
    TRAIN_CHANNEL,
    WATCHED_CHANNEL,
    Hyperparameters,
    channel_folder,
    data_channel,
    further_logs,
    job_from_names,
)
from wakeline_core.errors import Refusal, WakelineError
from wakeline_core.files import write_atomically
from wakeline_core.job import Job
from wakeline_core.job.checks import require_trainable
from wakeline_core.job.file import load_job
from wakeline_core.job.spec import TrainSpec


def run_trial(environment: Mapping[str, str]) -> int:
    """Returns the exit status."""
    base = Path(environment.get("SAGEMAKER_BASE_DIR", "/opt/ml"))
    try:
        with terminal.notes():
            _train(environment, base)
        return 0
    except WakelineError as error:
        reason, status = terminal.printable(str(error)), error.exit_code
    except Exception as error:
        # SageMaker shows only the file's first 1024 characters, so the cause goes before the traceback.
        reason, status = f"{type(error).__name__}: {error}\n{traceback.format_exc()}", 1
    sys.stderr.write(reason + "\n")
    write_atomically(Path(environment.get("SM_OUTPUT_DIR", base / "output")) / "failure", reason.encode())
    return status


def _train(environment: Mapping[str, str], base: Path) -> None:
    # Not the script's arguments: the toolkit turns false into the text False there, and null into nothing.
    given = Hyperparameters.checked(_json(environment, "SM_HPS", {}), "The hyperparameters")
    job = _job(given, environment)
    watched = channel_folder(environment, WATCHED_CHANNEL)
    run = _as_launched(environment, fresh_instead=bool(watched))
    if run and run.job and job.has_logs:
        job = job.with_logs(decisions_of=run.job)
    if watched:
        from wakeline.cloud.container.watching import watch_fresh_logs

        watch_fresh_logs(job, watched, environment, base)
        return
    hosts = _hosts(job, given, environment)
    if job.train.algorithm == "ppo" and not hosts:
        require_ray("PPO", alone=True)
    if hosts and not hosts.is_head:
        hosts.serve()
        return
    with hosts.lead() if hosts else nullcontext() as ray:
        from wakeline.cloud.container.trial import work  # A host that only serves does not wait for torch.

        work(job, given, run, environment, base, ray)


def _as_launched(environment: Mapping[str, str], fresh_instead: bool = False) -> Run | None:
    """A channel is each host's own copy of a prefix as it is now. Files that came after the launch are removed,
    or else those that are as they were then.
    """
    if not (listing := channel_folder(environment, RUN_CHANNEL)):
        return None
    run = Run.model_validate_json((listing / RUN_FILE).read_bytes())
    for channel, (prefix, objects) in run.channels.items():
        if folder := channel_folder(environment, channel):
            listed = {relative_key(item.key, S3Uri.parse(prefix)): item.size for item in objects}
            for path in list(folder.rglob("*")):
                size = listed.get(path.relative_to(folder).as_posix())
                if path.is_file() and (size == path.stat().st_size if fresh_instead else size is None):
                    path.unlink()
    return run


def _json(environment: Mapping[str, str], name: str, default: object) -> Any:
    try:
        return json.loads(environment[name]) if name in environment else default
    except json.JSONDecodeError as error:
        raise Refusal(f"{name} is not JSON: {error}.") from None


def _job(given: Hyperparameters, environment: Mapping[str, str]) -> Job:
    """Returns the job file, or else the names among the hyperparameters; the other hyperparameters override either."""
    logs, folder, code = (channel_folder(environment, name) for name in (TRAIN_CHANNEL, JOB_CHANNEL, SIMULATOR_CHANNEL))
    job = load_job(folder / JOB_FILE) if folder else job_from_names("logs", given.state_names, given.action_names)
    if job.has_logs:
        if not logs:
            raise Refusal("The job has no train channel (SM_CHANNEL_TRAIN is not set). Give it the logs' S3 prefix.")
        more = [name for name in further_logs(job) if channel_folder(environment, data_channel(name))]
        paths = tuple(_data_path(name, given, environment) for name in more)
        job = job.with_logs(path=str(logs / (given.logs_pattern or "")), more_paths=paths)
    if job.simulator and job.simulator.data:
        job = job.with_simulator(data={name: _data_path(name, given, environment) for name in job.simulator.data})
    document, train = (
        job.model_dump(exclude_unset=True),
        given.model_dump(include=set(TrainSpec.model_fields), exclude_unset=True),
    )
    tune = given.model_dump(include={"objective"}, exclude_none=True)
    if given.search_minutes and channel_folder(environment, CANDIDATE_CHANNEL) and not job.simulator:
        tune["minutes"] = given.search_minutes
        train.pop("training_iterations", None)  # The trials' length. The search has the job's own.
    if own_code := channel_folder(environment, CODE_CHANNEL):
        train["code_path"] = str(own_code)
    if "target_update_rate" in train:
        document.get("train", {}).pop("target_every", None)
    overrides = {
        "train": train,
        "tune": tune,
        "judge": given.model_dump(include={"model_updates"}, exclude_none=True),
        "simulator": {"path": str(code)} if job.simulator and code else {},
    }
    document |= {section: document.get(section, {}) | keys for section, keys in overrides.items() if keys}
    return Job.checked(document, "The hyperparameters")


def _data_path(name: str, given: Hyperparameters, environment: Mapping[str, str]) -> str:
    if not (folder := channel_folder(environment, data_channel(name))):
        raise Refusal(f"The job has no {data_channel(name)} channel. Give it the S3 prefix of [simulator.data] {name}.")
    return str(folder / given.data_patterns.get(name, ""))


def _hosts(job: Job, given: Hyperparameters, environment: Mapping[str, str]) -> Hosts | None:
    names, own = _json(environment, "SM_HOSTS", []), environment.get("SM_CURRENT_HOST")
    if len(names) < 2 or channel_folder(environment, CANDIDATE_CHANNEL):
        return None
    if own not in names or own is None:
        raise Refusal(f"SM_CURRENT_HOST is {own}, which is not among SM_HOSTS.")
    require_trainable(job.on_hosts(len(names)))
    cpus = int(environment.get("SM_NUM_CPUS") or os.cpu_count() or 1)
    return Hosts(names, own, cpus, _token(given, environment), job.cluster)


def _token(given: Hyperparameters, environment: Mapping[str, str]) -> str:
    if given.ray_token_parameter:
        from wakeline_core.aws.session import aws_session
        from wakeline_core.aws.tokens import trial_token

        trial = environment.get("TRAINING_JOB_NAME", "")
        return trial_token(aws_session(environment).client("ssm"), given.ray_token_parameter, trial)
    file = environment.get("RAY_AUTH_TOKEN_PATH")
    if token := environment.get("RAY_AUTH_TOKEN") or (file and Path(file).read_text().strip()):
        return token
    raise Refusal(
        "Several hosts need a shared token. Name a SecureString parameter in the hyperparameter ray_token_parameter, "
        "as the launcher does; or, outside SageMaker, set RAY_AUTH_TOKEN."
    )
