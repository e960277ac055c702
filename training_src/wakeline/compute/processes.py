"""Does work in other processes. A fork starts at once, where a new Python would import torch for seconds."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")


def can_fork() -> bool:
    """A fork would inherit another thread's locks, and cannot use a GPU that its parent has touched."""
    return sys.platform == "linux" and threading.active_count() == 1 and not torch.cuda.is_available()


def live_with_parent() -> None:
    """Makes a child leave signals to its parent, and end with it, however that ends."""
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
    context = multiprocessing.get_context("fork")
    inbox, outbox = context.Pipe(duplex=False)

    def send() -> None:
        live_with_parent()
        outbox.send_bytes(pickle.dumps(work()))

    def receive() -> T:
        try:
            return pickle.loads(inbox.recv_bytes())
        except (EOFError, OSError):  # It died. Here, the cause will show.
            return work()

    (child := context.Process(target=send, daemon=True)).start()
    outbox.close()
    try:
        yield receive
    finally:
        child.kill()
        child.join()
