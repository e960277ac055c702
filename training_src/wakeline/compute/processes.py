"""Does work in other processes. A fork starts at once, where a new Python would import torch for seconds."""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from wakeline.compute.cores import available_cores

T = TypeVar("T")


def can_fork() -> bool:
    """A fork would inherit another thread's locks, and cannot use a GPU that its parent has touched."""
    has_a_gpu = (torch := sys.modules.get("torch")) and torch.cuda.is_available()
    return sys.platform == "linux" and threading.active_count() == 1 and not has_a_gpu


def live_with_parent() -> None:
    """Makes a child leave signals to its parent, and end with it, however that ends."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # A forked child would wait for ever for the threads of its parent's OpenMP.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def in_the_background(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Gives a function that waits for the result. Leaving never waits."""
    if not can_fork():
        future = Future[T]()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        yield future.result
        return
    with _forked(lambda _: work()) as line:
        yield lambda: _answer(line, work)


@contextmanager
def prepared(prepare: Callable[[], object], work: Callable[[Any], T]) -> Iterator[Callable[[Any], T]]:
    """Gives `work`, for one call. If there can be another process, that does it, and can `prepare` meanwhile."""

    def when_asked(line: Connection) -> T:
        os.nice(5)  # Its work is needed last.
        prepare()
        return work(pickle.loads(line.recv_bytes()))

    if not can_fork() or available_cores() < 2:
        yield work
        return
    with _forked(when_asked) as line:

        def ask(given: Any) -> T:
            with suppress(OSError):
                line.send_bytes(pickle.dumps(given))
            return _answer(line, lambda: work(given))

        yield ask


@contextmanager
def on_a_spare_core(work: Callable[[], T]) -> Iterator[Callable[[], T | None]]:
    """Gives a function that returns the result if it is ready, and else None. It never waits for the work."""
    if not can_fork() or available_cores() < 2:
        yield lambda: None
        return
    with _forked(lambda _: work()) as line:
        yield lambda: _answer(line, lambda: None) if line.poll() else None


def _answer(line: Connection, otherwise: Callable[[], T]) -> T:
    with suppress(EOFError, OSError):
        return pickle.loads(line.recv_bytes())
    return otherwise()  # The child has failed. Here, the cause will show.


@contextmanager
def _forked(work: Callable[[Connection], object]) -> Iterator[Connection]:
    """The child is killed on leaving, so its temporary files lie in a folder of its parent's."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def send() -> None:
        live_with_parent()
        tempfile.tempdir = scratch
        with suppress(Exception):
            theirs.send_bytes(pickle.dumps(work(theirs)))

    with ours, tempfile.TemporaryDirectory(prefix="wakeline-", ignore_cleanup_errors=True) as scratch:
        (child := context.Process(target=send, daemon=True)).start()
        theirs.close()
        try:
            yield ours
        finally:
            child.kill()
            child.join()
