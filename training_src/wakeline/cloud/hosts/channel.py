"""Holds the line between the head and each other host: JSON messages, after both have shown that they hold the token.

Ray cannot say that a job has finished well. A host learns of it here, and a line that just closes is a failure.
"""

import contextlib
import json
import queue
import socket
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from wakeline_core.errors import WakelineError

RETRY_SECONDS, LONGEST_MESSAGE = 0.25, 2**16  # Hosts start at different times, and send only short notes.


class Line:
    def __init__(self, link: socket.socket) -> None:
        link.settimeout(None)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # A machine that loses power closes nothing. These notice that within a minute.
        for option, value in (("TCP_KEEPIDLE", 20), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, option):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        self.connection = Connection(link.detach())

    def send(self, **message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` tells of a closed line.
            self.connection.send_bytes(json.dumps(message).encode())

    def receive(self, seconds: float) -> dict[str, Any] | None:
        """Returns None if nothing came in time."""
        try:
            return json.loads(self.connection.recv_bytes(LONGEST_MESSAGE)) if self.connection.poll(seconds) else None
        except (EOFError, OSError):
            return {"closed": True}


class HostListener:
    """This is the head's side. Each caller arrives in `callers` with its name, or with none if its token was wrong."""

    def __init__(self, address: str, port: int, token: str) -> None:
        try:
            self._listener = socket.create_server((address, port))
        except OSError as error:
            raise WakelineError(f"Cannot listen at {address}:{port}: {error}. Change [cluster] port.") from None
        self._token = token.encode()
        self.callers: queue.SimpleQueue[tuple[str | None, Line]] = queue.SimpleQueue()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=(Line(self._listener.accept()[0]),), daemon=True).start()

    def _greet(self, line: Line) -> None:
        try:
            deliver_challenge(line.connection, self._token)
            answer_challenge(line.connection, self._token)
        except AuthenticationError:
            self.callers.put((None, line))
        except (EOFError, OSError):
            return
        else:
            self.callers.put((str((line.receive(60) or {}).get("host")), line))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that waits in accept.
        self._listener.close()


def call(head: str, port: int, token: str, host: str, seconds: float) -> Line:
    """Hosts start in any order, and a name may not resolve at first."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            line = Line(socket.create_connection((head, port), 5))
            if not line.connection.poll(max(5, deadline - time.monotonic())):
                raise TimeoutError("something else listens there")
            answer_challenge(line.connection, token.encode())
            deliver_challenge(line.connection, token.encode())
        except AuthenticationError:
            raise WakelineError(f"The head, {head}, refused this host's token. All hosts need the same one.") from None
        except (EOFError, OSError, AssertionError) as error:
            if time.monotonic() > deadline:
                raise WakelineError(
                    f"The head, {head}, did not answer on port {port} in {seconds:g} s ({error}). In a VPC, the "
                    "security group must admit its own members. Otherwise raise [cluster] head_seconds."
                ) from None
            time.sleep(RETRY_SECONDS)
        else:
            line.send(host=host)
            return line
