"""Runs `wakeline add`, `remove` and `jobs`: the named jobs that share a stack."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomlkit

from wakeline.cloud.remote.runs import stop
from wakeline.cloud.remote.submit import CODE_KEYS, submission_of
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.jobs import job_file_uri, job_key, named_jobs
from wakeline_core.aws.launch import preview
from wakeline_core.aws.records import TURN, Outcome, Turn, outcome_key
from wakeline_core.aws.s3 import S3Uri
from wakeline_core.aws.trial import JOB_FILE
from wakeline_core.aws.tuning_request import Submission
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job.file import load_job
from wakeline_core.job.service import JOB_NAME

CHECK_JOB = "check"  # `wakeline check` runs under this name, so that it touches no real job's registry.


def add(
    paths: Sequence[Path], name: str | None, overrides: Sequence[str], environment: Mapping[str, str]
) -> Iterator[str]:
    """Nothing is written until every job has been read and found fit to launch."""
    whole, files = Deployment.from_environment(environment), _named_files(paths, name)
    jobs = {own: load_job(file, overrides) for own, file in files.items()}
    submissions = {own: submission_of(job, whole.settings.bucket, "uploads/named") for own, job in jobs.items()}
    for submission in submissions.values():
        preview({"cold": True}, environment, submission)
    before, uploaded = named_jobs(whole.store), dict[S3Uri, Path]()
    for own, submission in submissions.items():
        if not submission.files.items() <= uploaded.items():  # A survey's loops share one export.
            submission.upload(whole.store.s3)
            uploaded |= submission.files
        _write_job(whole.of_job(own), submission)
        days = jobs[own].service.retrain_days
        when = f"It runs now, and every {days:g} days if there are new logs." if days else "It runs only on an event."
        places = "".join(f" Put newer logs in {logs.prefix}" for logs in list(submission.selections.values())[:1])
        yield f"{'Replaced' if own in before else 'Added'} {own}. {when}{places}"
    if whole.settings.launch_function:
        whole.send(whole.settings.launch_function, {"due": True})


def _named_files(paths: Sequence[Path], name: str | None) -> dict[str, Path]:
    """A folder stands for its job file, or for those of a survey's loops."""
    files = []
    for path in paths:
        loops = sorted(path.glob(f"loops/*/{JOB_FILE}"))
        files += [(file, file.parent.name.partition("-")[2]) for file in loops]
        if not loops:
            file = path / JOB_FILE if path.is_dir() else path
            files.append((file, file.resolve().parent.name if file.name == JOB_FILE else file.stem))
    if name and len(files) > 1:
        raise Refusal(f"--name names one job, and there are {len(files)}. Leave it out, or add them one by one.")
    named: dict[str, Path] = {}
    for file, words in files:
        own = name or "-".join(re.findall("[a-z0-9]+", words.lower()))[:40].rstrip("-")
        if not re.fullmatch(JOB_NAME, own) or own == CHECK_JOB:
            raise Refusal(
                f"{file} cannot be named {quoted(own or words)}. Give --name up to 40 small letters, digits and "
                f"hyphens, other than {CHECK_JOB}."
            )
        if named.setdefault(own, file) != file:
            raise Refusal(f"{named[own]} and {file} would both be named {own}. Add one by itself, with --name.")
    return named


def _write_job(deployment: Deployment, submission: Submission) -> None:
    store, key = deployment.store, job_key(str(deployment.job))
    document = tomlkit.loads(submission.job_file).unwrap()
    for channel, files in submission.code.items():
        folder, (section, name) = f"{key.removesuffix(JOB_FILE)}{channel}/", CODE_KEYS[channel]
        for file, content in files.items():
            store.put(folder + file, content)
        document[section][name] = store.uri(folder)
    store.put(key, tomlkit.dumps(document).encode())
    store.put(store.own(TURN), Turn(taken=datetime.now(UTC) - timedelta(days=36_500)))  # So that it is due.


def remove(deployment: Deployment) -> Iterator[str]:
    """Its versions stay, and so does whichever serves: a plant may depend on it."""
    store = deployment.store
    job_file_uri(store, None)
    store.s3.delete_object(Bucket=store.bucket, Key=job_key(str(deployment.job)))
    yield from stop(deployment, None)
    yield f"Removed {deployment.job}. It is no longer trained or watched."
    if deployment.registry and (approved := deployment.registry.approved()):
        number = approved[-1].number
        yield f"Version {number} still serves. To end that: wakeline reject {number} --force{deployment.options}"


def overview(whole: Deployment) -> Iterator[str]:
    names = named_jobs(whole.store)
    rows = [("JOB", "SERVES", "LATEST RUN")]
    for name in (None, *names):
        job = whole.of_job(name)
        approved, runs = job.registry.approved() if job.registry else [], job.latest_runs()
        outcome = job.store.get(outcome_key(runs[-1]), Outcome) if runs else None
        latest = f"{runs[-1]}: {outcome.subject if outcome else 'in progress'}" if runs else "none yet"
        if name or runs or not names:
            rows.append((name or "(the stack's own)", f"version {approved[-1].number}" if approved else "none", latest))
    width = max(len(row[0]) for row in rows)
    return (f"{name:<{width}}  {serves:<12}{latest}" for name, serves, latest in rows)
