"""Forms a Ray cluster from the hosts of a SageMaker job. The first leads and trains; the others only serve."""

import functools
import logging
import os
import queue
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from wakeline.cloud.hosts.channel import RETRY_SECONDS, HostListener, Line, call
from wakeline.cloud.hosts.node import STOP_SECONDS, Node
from wakeline.compute.ray_connection import connected, require_ray
from wakeline_core.errors import WakelineError, listed
from wakeline_core.job.online import ClusterSpec

# Ray's fixed ports would clash between hosts that share a machine.
_ANY_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hosts:
    names: list[str]
    own: str
    cpus: int
    token: str
    spec: ClusterSpec

    @property
    def is_head(self) -> bool:
        return self.own == self.names[0]

    def serve(self) -> None:
        """Join, and return when the head says that the job has succeeded."""
        head, address = self.names[0], self._prepare()
        with ExitStack() as stack:
            line, node = call(head, self.spec.port + 1, self.token, self.own, self.spec.head_seconds), None
            while "outcome" not in (message := line.receive(RETRY_SECONDS) or {}):
                if "closed" in message:
                    raise WakelineError(f"The head, {head}, vanished before the job had finished. See its log.")
                if "join" in message:
                    options = (
                        f"--address={message['join']}",
                        f"--node-ip-address={address}",
                        f"--num-cpus={self.cpus}",
                    )
                    stack.callback((node := Node(*options, *_ANY_PORTS)).stop)
                    logger.info("Joining the cluster at %s.", message["join"])
                if node and (failure := node.failure):
                    line.send(failure=failure)
                    raise WakelineError(f"This host left the cluster of {head}. {failure}")
        line.send(left=True)
        if message["outcome"]:
            raise WakelineError(f"The job failed on the head, {head}: {message['outcome']}")

    @contextmanager
    def lead(self) -> Iterator[str]:
        """Gives Ray's address once every host has joined. At the end, each is told how the job went."""
        own = self._prepare()
        address, lines, outcome = f"{own}:{self.spec.port}", dict[str, Line](), "It was interrupted."
        with ExitStack() as stack:
            stack.callback((listener := HostListener(own, self.spec.port + 1, self.token)).close)
            # Short, because Ray puts sockets in it.
            stack.callback(shutil.rmtree, folder := tempfile.mkdtemp(prefix="ray", dir="/tmp"), ignore_errors=True)
            options = (f"--node-ip-address={own}", f"--port={self.spec.port}", f"--temp-dir={folder}")
            # The learner needs a core of its own.
            node = Node(
                "--head", "--include-dashboard=false", f"--num-cpus={max(1, self.cpus - 1)}", *options, *_ANY_PORTS
            )
            stack.callback(node.stop)
            try:
                self._gather(listener, lines, node)
                with connected(address, _node_ip_address=own):
                    self._admit(address, lines, node)
                    yield address
                outcome = ""
            except Exception as error:
                outcome = str(error)[:1000] or type(error).__name__
                raise
            finally:
                _dismiss(lines, outcome)

    def _prepare(self) -> str:
        """Returns this host's address."""
        deadline = time.monotonic() + self.spec.head_seconds
        while True:
            try:
                address = socket.gethostbyname(self.own)
                break
            except OSError as error:
                if time.monotonic() > deadline:
                    raise WakelineError(f"This host's own name, {self.own}, does not resolve: {error}.") from None
                time.sleep(RETRY_SECONDS)
        require_ray("A job on several hosts")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=self.token)
        return address

    def _gather(self, listener: HostListener, lines: dict[str, Line], node: Node) -> None:
        refused = 0

        def missing() -> str | None:
            nonlocal refused
            try:
                while True:
                    name, line = listener.callers.get_nowait()
                    refused += name is None
                    if name in self.names[1:]:
                        lines[name] = line
            except queue.Empty:
                absent = [name for name in self.names[1:] if name not in lines]
            if absent:
                why = f"; {refused} called with a wrong token" if refused else ""
                return f"the hosts {listed(absent)} did not call{why}"
            return None if node.started else "Ray did not start on the head"

        self._wait(missing, lines, node)

    def _admit(self, address: str, lines: dict[str, Line], node: Node) -> None:
        import ray

        def missing(wanted: int) -> str | None:
            alive = sum(node["Alive"] for node in ray.nodes())
            return None if alive >= wanted else f"only {alive} of {len(self.names)} nodes came alive"

        for count, line in enumerate(lines.values(), 2):
            line.send(join=address)
            # Nodes on one machine would race for the names of their sockets, so those join in turn.
            if count == len(self.names) or address.startswith("127."):
                self._wait(functools.partial(missing, count), lines, node)
        resources = ray.cluster_resources()
        logger.info(
            "The cluster has %d hosts, %d CPUs and %d GPUs.", len(self.names), resources["CPU"], resources.get("GPU", 0)
        )

    def _wait(self, missing: Callable[[], str | None], lines: dict[str, Line], node: Node) -> None:
        deadline = time.monotonic() + self.spec.join_seconds
        while problem := missing():
            if node.failure:
                raise WakelineError(f"The head could not start. {node.failure}")
            for name, line in lines.items():
                if message := line.receive(0):
                    raise WakelineError(f"The host {name} could not join. {message.get('failure', 'It vanished.')}")
            if time.monotonic() > deadline:
                raise WakelineError(
                    f"No cluster formed in {self.spec.join_seconds:g} s: {problem}. "
                    "See the other hosts' logs, or raise [cluster] join_seconds."
                )
            time.sleep(RETRY_SECONDS)


def _dismiss(lines: dict[str, Line], outcome: str) -> None:
    """Their nodes must stop before the head's, or they would take its end for a fault."""
    for line in lines.values():
        line.send(outcome=outcome)
    deadline = time.monotonic() + 2 * STOP_SECONDS
    for name, line in lines.items():
        if "left" not in (line.receive(max(0, deadline - time.monotonic())) or {}) and not outcome:
            logger.warning("The host %s did not confirm the end of the job.", name)
