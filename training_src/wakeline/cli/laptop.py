"""Defines the commands that work on this machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wakeline.cli.app import STARTED, AsJson, JobFile, Out, Overrides, RunFolder, StartFrom, app
from wakeline_core.errors import Refusal


@app.command()
def init(
    logs: Annotated[str, typer.Argument(metavar="LOGS", help="A file, folder, glob or s3:// prefix.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The job file to write.")] = Path("job.toml"),
    overrides: Overrides = None,
    loop: Annotated[
        bool, typer.Option("--loop", help="The log is of a PID or on/off loop: find it, and pose it.")
    ] = False,
) -> None:
    """Draft a job file from the logs' columns, and mark each guess."""
    from wakeline import draft_job
    from wakeline.report import terminal

    text = draft_job(logs, out, overrides or (), loop=loop)
    print(text, end="")
    print(terminal.printable(f"Wrote {out}. Check each GUESS in it, then run: wakeline audit {out}"), file=sys.stderr)


@app.command()
def survey(
    logs: Annotated[str, typer.Argument(metavar="LOGS", help="A site's export: a file, folder, glob or s3:// prefix.")],
    out: Out,
    overrides: Overrides = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Ray cluster.")] = None,
) -> None:
    """Find a site's loops, and rank them by what retuning would pay."""
    from wakeline.commands import survey as command
    from wakeline.report import terminal

    with terminal.notes(), terminal.progress("Surveying") as advance:
        found = command.survey(logs, out, overrides or (), ray=ray, on_progress=advance)
    print(terminal.survey_text(found, out / command.PAGE_FILE))


@app.command()
def audit(
    job: JobFile,
    as_json: AsJson = False,
    overrides: Overrides = None,
) -> None:
    """Say what was read, and what is wrong with it."""
    from wakeline import load_job
    from wakeline.commands import audit as command

    command.audit(load_job(job, overrides or ()), as_json)


@app.command()
def train(job: JobFile, out: Out, start_from: StartFrom = None, overrides: Overrides = None) -> None:
    """Train one configuration, offline and then in any simulator. It resumes from its checkpoint."""
    from wakeline import load_job
    from wakeline.report import terminal

    spec = load_job(job, overrides or ())
    from wakeline.commands import train as command

    with terminal.notes():
        result = command.train(spec, out, start_from=start_from, on_metrics=terminal.print_metrics)
    print(terminal.result_text(result, out))


@app.command()
def tune(
    job: JobFile,
    out: Out,
    start_from: StartFrom = None,
    overrides: Overrides = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
) -> None:
    """Train many candidates, pick the best, and judge it."""
    from wakeline import load_job
    from wakeline.commands.reading_ahead import read_ahead
    from wakeline.report import terminal

    with read_ahead(spec := load_job(job, overrides or ())) as read:
        from wakeline.commands import tune as command

        dataset = read()
    with terminal.notes(), terminal.progress("Tuning") as advance:
        result = command.tune(
            spec, out, start_from=start_from, on_progress=advance, started=STARTED, ray=ray, dataset=dataset
        )
    print(terminal.result_text(result, out))


@app.command()
def evaluate(
    job: JobFile,
    out: Out,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An ONNX model from `state` to `action`, or its folder.")
    ] = None,
    pid: Annotated[
        list[str] | None, typer.Option(metavar="[ACTION:]p=P,i=I,d=D", help="Or settings, in the controller's form.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Judge PID settings or any policy, by the logs or in the job's simulator."""
    from wakeline import load_job
    from wakeline.report import terminal

    if bool(policy) == bool(pid):
        raise Refusal("Give either --policy FILE or --pid p=P,i=I,d=D.")
    spec = load_job(job, overrides or ())
    from wakeline.commands import evaluate as command
    from wakeline.commands.what_if import parsed

    with terminal.notes():
        result = command.evaluate(spec, policy or parsed(pid or ()), out)
    print(terminal.result_text(result, out))


@app.command()
def collect(
    job: JobFile,
    out: Out,
    policy: Annotated[
        Path | None, typer.Option(metavar="POLICY", help="A policy.onnx, or its folder. Default: random actions.")
    ] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or a built-in simulator's own rule, such as expert or twap.")
    ] = None,
    form: Annotated[
        str, typer.Option("--format", metavar="jsonl|npz", help="npz is far smaller where states are wide.")
    ] = "jsonl",
    episodes: Annotated[int, typer.Option(metavar="N", help="How many.")] = 100,
    epsilon: Annotated[float, typer.Option(metavar="SHARE", help="The share of steps with a random action.")] = 0.0,
    overrides: Overrides = None,
) -> None:
    """Write episodes in the job's simulator as logs. A job file beside them reads them."""
    from wakeline import collect, load_job
    from wakeline.report import terminal

    returns = collect(load_job(job, overrides or ()), out, policy, episodes, epsilon, rule, form)
    mean = sum(returns) / len(returns)
    print(
        terminal.printable(
            f"Wrote {len(returns):,} trajectories, with a mean return of {mean:.6g}, and a job.toml to {out}."
        )
    )


@app.command()
def predict(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy.onnx, or its folder.")],
    rows: Annotated[str | None, typer.Argument(metavar="ROWS", help="A log with the state columns.")] = None,
    state: Annotated[
        list[str] | None, typer.Option(metavar="X,Y,...", help="One state, in the policy's order. Repeatable.")
    ] = None,
    overrides: Overrides = None,
    last_action: Annotated[
        list[str] | None,
        typer.Option(metavar="U,...", help="For a policy with a memory: the action applied before each --state."),
    ] = None,
) -> None:
    """Ask a policy for its actions: one JSON line for each state."""
    from wakeline.commands.predict import answers
    from wakeline.report import terminal

    with terminal.notes():
        sys.stdout.writelines(answers(policy, rows, state or [], overrides or (), last_action or []))


@app.command()
def plan(
    job: JobFile,
    out: Out,
    set_points: Annotated[
        bool, typer.Option("--set-points", help="Step the set points, where nothing can be added to an output.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Design the small test on the plant that would settle a cannot_tell."""
    from wakeline import load_job
    from wakeline.report import terminal

    spec = load_job(job, overrides or ())
    from wakeline.commands import plan as command

    with terminal.notes():
        planned = command.plan(spec, out, set_points=set_points)
    for own in planned.signals:
        upset = f"{own.state} should stray by about {own.usual_upset:.2g}, and {own.largest_upset:.2g} at most"
        guess = (
            ""
            if own.from_the_model
            else " That is a guess, since the plant's gain is not known. Watch the first switches."
        )
        print(terminal.printable(f"Add \u00b1{own.size:g} to {own.column}: {upset}.{guess}"))
    hours = f", or {planned.hours:.3g} hours" if planned.hours else ""
    print(terminal.printable(f"It takes {planned.steps:,} steps{hours}. Open {out / command.PAGE_FILE}."))


@app.command()
def learners(
    job: Annotated[Path | None, typer.Argument(metavar="[JOB]", help="Also list this job's own learners.")] = None,
) -> None:
    """List what [train] algorithm may be, with each learner's own settings."""
    from wakeline import load_job
    from wakeline.commands.learners import described_learners

    print("\n".join(described_learners(load_job(job) if job else None)))


@app.command()
def export(
    run: RunFolder,
    to: Annotated[str, typer.Option(metavar="c|st", help="C99, or IEC 61131-3 Structured Text.")],
    out: Out,
    force: Annotated[bool, typer.Option("--force", help="Also if its verdict is not better.")] = False,
) -> None:
    """Write the policy as source code for a controller, with test vectors."""
    from wakeline.commands import export as command
    from wakeline.report.terminal import printable

    print(printable(f"Wrote {', '.join(map(str, command.export(run, to, out, force=force)))}."))


@app.command()
def watch(
    job: JobFile,
    run: Annotated[Path, typer.Option("--run", metavar="RUN", help="The folder that tune or train wrote.")],
    as_json: AsJson = False,
    overrides: Overrides = None,
) -> None:
    """Say whether the job's logs still come from the plant that a run modelled."""
    from wakeline import load_job
    from wakeline.report import terminal

    spec = load_job(job, overrides or ())
    from wakeline.commands import watch as command

    watched = command.watch(spec, run)
    print(watched.model_dump_json(indent=2) if as_json else terminal.watched_text(watched))


@app.command("run")
def run_beside_the_plant(
    run: RunFolder,
    opcua: Annotated[str, typer.Option(metavar="URL", help="The plant's server, as in opc.tcp://host:4840.")],
    log: Annotated[Path, typer.Option(metavar="FILE", help="The CSV that it adds a row to at each step.")] = Path(
        "live.csv"
    ),
    tag: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=NODE", help="Repeatable. Default: ns=N;s=COLUMN.")
    ] = None,
    namespace: Annotated[int, typer.Option(metavar="N", min=0, help="Of the columns that have no --tag.")] = 2,
    period: Annotated[float | None, typer.Option(metavar="SECONDS", help="Default: the log's.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", min=1, help="Default: until it is stopped.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Write the actions. Without it, it only reads.")] = False,
    enable: Annotated[str | None, typer.Option(metavar="NODE", help="The operator's switch.")] = None,
    heartbeat: Annotated[str | None, typer.Option(metavar="NODE", help="Counted up after each write.")] = None,
    command: Annotated[
        list[str] | None, typer.Option(metavar="ACTION=NODE", help="Write the action here, and not where it is read.")
    ] = None,
    stale_steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="A stamp or a valve that stands so long is a fault.")
    ] = 5,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Its password is WAKELINE_OPCUA_PASSWORD.")] = None,
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="The client's own.")] = None,
    private_key: Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's.")] = None,
    server_certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="The only server it trusts.")] = None,
) -> None:
    """Advise beside a live plant over OPC UA, and log it. It writes to the plant only with --write."""
    from wakeline.commands.run import pairs, run_live
    from wakeline.live.settings import LiveSettings
    from wakeline.report import terminal

    nodes = pairs("--tag", tag or ()), pairs("--command", command or ()), namespace
    files = certificate, private_key, server_certificate
    with terminal.notes():
        rows = run_live(
            run, LiveSettings(opcua, log, *nodes, period, steps, write, enable, heartbeat, stale_steps, user, *files)
        )
    print(terminal.printable(f"Added {rows:,} rows to {log}."))


@app.command()
def demo(
    service: Annotated[
        bool, typer.Option("--service", help="Instead, take a pendulum's log through the service, in local mode.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/demo, or runs/service.")] = None,
    overrides: Overrides = None,
) -> None:
    """Log a sluggish loop, tune on the log, and test the policy."""
    (_service_demo if service else _loop_demo)(out or Path("runs/service" if service else "runs/demo"), overrides or [])


def _service_demo(out: Path, overrides: list[str]) -> None:
    from wakeline.cloud.local import require_local_mode
    from wakeline.report import terminal

    require_local_mode()
    from wakeline.cloud.local.demo import demo

    with terminal.notes():
        ending = demo(out, overrides)
    print(f"\n{ending}")


def _loop_demo(out: Path, overrides: list[str]) -> None:
    from wakeline import Policy
    from wakeline.commands.demo import MINUTES, true_return, write_demo_job
    from wakeline.report import terminal
    from wakeline_core.result import RESULT_FILE, Result

    job = write_demo_job(out)
    budget = f"tune.minutes={MINUTES}"
    print(
        f"Logged a heat exchanger under a sluggish PI. Running: wakeline tune {job} --out {out} --set {budget}",
        flush=True,
    )
    tune(job, out, overrides=[budget, *overrides])
    logged = Result.model_validate_json((out / RESULT_FILE).read_bytes()).logged_return
    assert logged is not None
    print(terminal.demo_text(true_return(Policy(out)), logged))
