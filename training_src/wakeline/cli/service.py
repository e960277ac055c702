"""Defines the commands that work on a stack, or on local mode."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.cli.app import JobFile, Overrides, app
from wakeline_core.errors import Refusal

if TYPE_CHECKING:
    from wakeline_core.aws.deployment import Deployment

Stack = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The deployment. Default: the launcher's variables if they are set, else wakeline."
    ),
]
Local = Annotated[bool, typer.Option("--local", help="Use `wakeline local` instead of AWS.")]
Named = Annotated[str | None, typer.Option("--job", metavar="NAME", help="A named job. Default: the stack's own.")]


@contextmanager
def _deployment(stack: str | None, local: bool, job: str | None) -> Iterator["Deployment"]:
    from wakeline.cloud.remote.connection import connected

    with connected(stack, local) as environment:
        from wakeline_core.aws.deployment import Deployment
        from wakeline_core.aws.jobs import job_file_uri

        deployment = Deployment.from_environment(environment).of_job(job)
        if job and not deployment.latest_runs():  # One that was removed still has its runs and versions.
            job_file_uri(deployment.store, None)
        yield deployment


def _say(lines: Iterable[str]) -> None:
    from wakeline.report.terminal import printable

    for line in lines:
        print(printable(line), flush=True)


@app.command()
def submit(
    job: JobFile,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the request and its greatest cost, and stop.")
    ] = False,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="s3://...", help="Start from this model, not from the approved one.")
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Start from no model.")] = False,
    run_id: Annotated[
        str | None, typer.Option("--id", metavar="TEXT", help="A new one runs the same job again.")
    ] = None,
    name: Named = None,
    stack: Stack = None,
    local: Local = False,
    overrides: Overrides = None,
) -> None:
    """Start a SageMaker tuning job. Its logs are uploaded if they are not on S3."""
    from wakeline import load_job
    from wakeline.cloud.remote.connection import connected

    spec = load_job(job, overrides or ())
    event = {"input_model_uri": start_from, "cold": cold, "id": run_id, "job": name}
    with connected(stack, local) as environment:
        from wakeline.cloud.remote.submit import submit

        print(submit(spec, environment, {key: value for key, value in event.items() if value}, dry_run))


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(metavar="RUN", help="A tuning job. Default: the latest.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Fetch the policy, result and report here.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run until it has ended.")] = False,
    job: Named = None,
    stack: Stack = None,
    local: Local = False,
) -> None:
    """Show a run's trials, progress and verdict."""
    with _deployment(stack, local, job) as deployment:
        from wakeline.cloud.remote.status import status

        _say(status(deployment, name, out, (lambda line: _say([line])) if wait else None))


@app.command()
def check(
    trial: Annotated[bool, typer.Option(help="End with one tiny run, which takes some minutes of an instance.")] = True,
    job: Named = None,
    stack: Stack = None,
    local: Local = False,
) -> None:
    """Test a stack: its permissions, quotas and logs, and then a tiny run from the event to a served action."""
    from wakeline.cloud.remote.connection import connected

    with connected(stack, local) as environment:
        from wakeline.cloud.remote.check import Check

        Check(environment, job, lambda text: _say(text.splitlines())).run(trial)


@app.command()
def stop(
    name: Annotated[str | None, typer.Argument(metavar="RUN", help="Default: the job's runs that are going.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop the runs of every job.")] = False,
    judge: Annotated[bool, typer.Option("--judge", help="Stop only the tuner, and judge its trials so far.")] = False,
    job: Named = None,
    stack: Stack = None,
    local: Local = False,
) -> None:
    """Stop a run. The serving policy stays as it is."""
    if everything and (name or job):
        raise Refusal("--all stops every job's runs. Leave it out to stop one.")
    with _deployment(stack, local, job) as deployment:
        from wakeline.cloud.remote.runs import stop
        from wakeline_core.aws.jobs import named_jobs

        jobs = [None, *named_jobs(deployment.store)] if everything else [job]
        _say([line for own in jobs for line in stop(deployment.of_job(own), name, judge)] or ["No run is going."])


@app.command()
def approve(
    version: Annotated[int | None, typer.Argument(min=1, help="Default: the latest, if it waits.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Also if a verdict on it is worse.")] = False,
    job: Named = None,
    stack: Stack = None,
    local: Local = False,
) -> None:
    """Approve a version, so that it serves."""
    with _deployment(stack, local, job) as deployment:
        from wakeline.cloud.remote.versions import approve

        _say([approve(deployment, version, force)])


@app.command()
def reject(
    version: Annotated[int, typer.Argument(min=1)],
    force: Annotated[bool, typer.Option("--force", help="Also if no other version is approved.")] = False,
    job: Named = None,
    stack: Stack = None,
    local: Local = False,
) -> None:
    """Reject a version. If it serves, the one that served before it takes over."""
    with _deployment(stack, local, job) as deployment:
        from wakeline.cloud.remote.versions import reject

        _say([reject(deployment, version, force)])


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(metavar="JOB...", help="Job files, or a survey's folder.")],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: from the file's path.")] = None,
    stack: Stack = None,
    local: Local = False,
    overrides: Overrides = None,
) -> None:
    """Give a stack named jobs, each with its own schedule, budget, versions and serving policy."""
    from wakeline.cloud.remote.connection import connected

    with connected(stack, local) as environment:
        from wakeline.cloud.remote.jobs import add

        _say(add(paths, name, overrides or (), environment))


@app.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")], stack: Stack = None, local: Local = False) -> None:
    """Stop training and watching a named job. Its versions stay."""
    with _deployment(stack, local, name) as deployment:
        from wakeline.cloud.remote.jobs import remove

        _say(remove(deployment))


@app.command()
def jobs(stack: Stack = None, local: Local = False) -> None:
    """List a stack's jobs, with what each serves and how its latest run stands."""
    with _deployment(stack, local, None) as deployment:
        from wakeline.cloud.remote.jobs import overview

        _say(overview(deployment))


@app.command()
def local(
    logs: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A file or folder to put in s3://wakeline-local/logs/.")
    ] = None,
    job: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A job file to put at s3://wakeline-local/jobs/job.toml.")
    ] = None,
    endpoint: Annotated[
        str, typer.Option(envvar="WAKELINE_LOCAL_ENDPOINT", metavar="URL", help="The loopback address to serve.")
    ] = "http://127.0.0.1:5577",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where each trial's folder goes.")] = Path("runs/local"),
    python: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The Python that trials run in. Default: this one.")
    ] = None,
    events: Annotated[bool, typer.Option(help="Send the functions their events, as the stack's rules do.")] = True,
    overrides: Overrides = None,
) -> None:
    """Run the service on this machine, with stand-ins for SageMaker, Lambda and S3."""
    from wakeline.cloud.local import require_local_mode
    from wakeline.report import terminal

    require_local_mode()
    from wakeline.cloud.local.server import run

    with terminal.notes():
        run(endpoint, out, python or Path(sys.executable), logs, job, overrides or (), events)
