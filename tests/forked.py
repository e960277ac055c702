"""Runs the command line in a process of its own that has already paid for the imports, as a fork of a server."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["wakeline.commands.tune", "wakeline.commands.train", "wakeline.report.pages"])


def _main(arguments, environment, cwd, folder):
    for number in (1, 2):
        os.dup2(os.open(folder / str(number), os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.argv, multiprocessing.current_process().daemon = ["wakeline", *arguments], False
    from wakeline.cli import main

    main()


def run_forked(arguments, cwd=None, env=None):
    with tempfile.TemporaryDirectory() as name:
        given = arguments, dict(env or os.environ), cwd or Path.cwd(), Path(name)
        (process := _CONTEXT.Process(target=_main, args=given)).start()
        process.join(300)
        process.kill()
        output = (Path(name, number).read_text() for number in "12")
        return subprocess.CompletedProcess(arguments, process.exitcode, *output)
