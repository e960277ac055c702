"""Holds the command line's root, and the options that its commands share."""

import time
from pathlib import Path
from typing import Annotated

import typer

from wakeline_core import __version__

STARTED = time.monotonic()

app = typer.Typer(
    help="From a controller's logs, or a simulator, to a tuned policy and an honest verdict on it.",
    context_settings={"help_option_names": ["--help", "-h"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job's TOML file.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where the results go.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="SECTION.KEY=VALUE",
        help="Override a key of the job file. A path starts at that file's folder.",
    ),
]
StartFrom = Annotated[
    Path | None,
    typer.Option("--from", metavar="MODEL", help="Warm-start from a policy.onnx, its folder or a model.tar.gz."),
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that tune or train wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wakeline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
