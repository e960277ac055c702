"""Holds the serving function's state: each job's approved policy, looked up again every few seconds."""

import base64
import json
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.records import LEDGER
from wakeline_core.aws.registry import Registry, Version
from wakeline_core.errors import Refusal, WakelineError, quoted
from wakeline_core.job.service import JOB_NAME
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.serving import Server, TooLarge, parse_request

# A controller is waiting, and the policy at hand is a good answer to a slow AWS.
_IMPATIENT = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
T = TypeVar("T")

logger = logging.getLogger(__name__)


class _Passing(Exception):
    """This is a fault of AWS's that will pass, such as throttling."""


class _NoSuchJob(Refusal):
    pass


class Endpoint:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._deployment = Deployment.from_environment(environment, _IMPATIENT)
        if not self._deployment.group:
            raise Refusal("MODEL_PACKAGE_GROUP is not set, so there is no policy to serve. Set it.")
        self._jobs: dict[str | None, _ServedJob] = {None: _ServedJob(self._deployment)}

    def handle(self, event: Any) -> dict[str, Any]:
        """Answers a function URL's event, or the request itself."""
        served = self._jobs[None]
        try:
            request = _request(event)
            if isinstance(request, dict) and "job" in request:
                served = self._named(request["job"])
                request = {key: value for key, value in request.items() if key != "job"}
            return served.answer(request)
        except (BotoCoreError, ClientError) as error:
            logger.error("SERVING_FAULT The jobs cannot be looked up: %r", error)
            return _reply(503, {"message": "The jobs cannot be looked up. Try again.", "policy_version": None})
        except _NoSuchJob as refusal:
            return _reply(404, {"message": str(refusal), "policy_version": None})
        except Refusal as refusal:
            status = 413 if isinstance(refusal, TooLarge) else 400
            return _reply(status, {"message": str(refusal), "policy_version": served.version})

    def _named(self, name: Any) -> "_ServedJob":
        if not (name is None or (isinstance(name, str) and re.fullmatch(JOB_NAME, name))):
            raise Refusal(f"job is {quoted(name)}, but should be a job's name, in lower case.")
        if name not in self._jobs:
            deployment = self._deployment.of_job(name)
            if not deployment.store.fetch(deployment.store.own(LEDGER)):
                raise _NoSuchJob(f"No job named {quoted(name)} has had a run. wakeline jobs lists the names.")
            self._jobs[name] = _ServedJob(deployment)
        return self._jobs[name]


class _ServedJob:
    def __init__(self, deployment: Deployment) -> None:
        assert deployment.registry
        self._registry: Registry = deployment.registry
        self._job, self._refresh_seconds = deployment.job, deployment.settings.refresh_seconds
        self._server: Server | None = None
        self._order: list[int] = []
        self._approved: dict[int, Version] = {}
        self._trouble: str | None = None
        self._kept: dict[int, Server] = {}  # The last three, so that going back or a pin needs no download.
        self._checked = -math.inf

    @property
    def version(self) -> int | None:
        return self._server.version if self._server else None

    def answer(self, request: Any) -> dict[str, Any]:
        try:
            if not (server := self._current()):
                cause = f"{self._trouble}. Try again." if self._trouble else "No policy is approved. Approve a version."
                return _reply(503, {"message": cause, "policy_version": None})
            if isinstance(request, dict) and request.get("policy_version") is not None:
                server = self._pinned(request["policy_version"])
        except _Passing:
            return _reply(503, {"message": f"{self._trouble}. Try again.", "policy_version": None})
        answer, decisions = server.answer(request)
        sys.stdout.write(decisions)
        sys.stdout.flush()
        return _reply(200, answer)

    def _current(self) -> Server | None:
        # By the wall clock, which goes on while Lambda keeps the process frozen.
        patience = self._refresh_seconds if self._server else min(self._refresh_seconds, 1)
        if abs(time.time() - self._checked) >= patience:
            self._checked, self._trouble = time.time(), None
            order = self._tried("The order of approvals cannot be read", self._registry.order)
            if order is None and not self._server:
                return None
            self._order = order or self._order
            approved = self._tried("The registry does not answer", lambda: self._registry.approved(self._order))
            if approved is not None:
                self._approved = {version.number: version for version in approved}
                self._server = self._latest()
        return self._server

    def _latest(self) -> Server | None:
        """A damaged version gives way to the one before. After a passing fault, that one would be the wrong policy."""
        try:
            return next(filter(None, map(self._loaded, reversed(self._approved.values()))), None)
        except _Passing:
            return self._server if self._server and self._server.version in self._approved else None

    def _pinned(self, number: Any) -> Server:
        server = self._loaded(self._approved[number]) if type(number) is int and number in self._approved else None
        if not server:
            known = ", ".join(map(str, self._approved))
            raise Refusal(f"policy_version {quoted(number)} is not approved, or is damaged. The approved are {known}.")
        return server

    def _loaded(self, version: Version) -> Server | None:
        def load() -> Server:
            return Server(Policy(self._registry.artifact(version).files[POLICY_FILE]), version.number, self._job)

        server = self._kept.pop(version.number, None) or self._tried(
            f"Version {version.number} cannot be loaded", load, vital=True
        )
        if server:
            self._kept = dict([*self._kept.items()][-2:]) | {version.number: server}
        return server

    def _tried(self, trouble: str, call: Callable[[], T], vital: bool = False) -> T | None:
        try:
            return call()
        except (BotoCoreError, ClientError, WakelineError) as error:
            logger.error("SERVING_FAULT %s: %r", trouble, error)
            self._trouble = trouble
            if vital and not isinstance(error, WakelineError):
                raise _Passing from None
            return None


def _request(event: Any) -> Any:
    if not isinstance(event, dict) or not ("requestContext" in event or "body" in event):
        return event
    body = event.get("body") or ""
    if not isinstance(body, str):
        return body
    try:
        return parse_request(base64.b64decode(body) if event.get("isBase64Encoded") else body)
    except ValueError:
        raise Refusal("The request's body is not valid base64.") from None


def _reply(status: int, body: dict[str, Any]) -> dict[str, Any]:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
