"""The serving function's state: the approved policy, looked up again every few seconds."""

import base64
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.registry import Registry, Version
from wakeline_core.errors import Refusal, WakelineError
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.serving import Server, TooLarge, parse_request

# A controller is waiting, and the policy at hand is a good answer to a slow AWS.
_IMPATIENT = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
T = TypeVar("T")

logger = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, environment: Mapping[str, str]) -> None:
        deployment = Deployment.from_environment(environment, _IMPATIENT)
        if not deployment.registry:
            raise Refusal("MODEL_PACKAGE_GROUP is not set, so there is no policy to serve. Set it.")
        self._registry: Registry = deployment.registry
        self._refresh_seconds = deployment.settings.refresh_seconds
        self._server: Server | None = None
        self._order: list[int] = []
        self._trouble: str | None = None
        self._kept: dict[int, Server] = {}  # The last two, so that going back needs no download.
        self._checked = -math.inf

    def handle(self, event: Any) -> dict[str, Any]:
        """A function URL's event, or the request itself."""
        try:
            request = _request(event)
            if not (server := self._current()):
                cause = f"{self._trouble}. Try again." if self._trouble else "No policy is approved. Approve a version."
                return _reply(503, {"message": cause, "policy_version": None})
            answer, decisions = server.answer(request)
        except Refusal as refusal:
            version = self._server and self._server.version
            return _reply(
                413 if isinstance(refusal, TooLarge) else 400, {"message": str(refusal), "policy_version": version}
            )
        sys.stdout.write(decisions)
        sys.stdout.flush()
        return _reply(200, answer)

    def _current(self) -> Server | None:
        # By the wall clock, which goes on while Lambda keeps the process frozen.
        patience = self._refresh_seconds if self._server else min(self._refresh_seconds, 1)
        if abs(time.time() - self._checked) >= patience:
            self._checked, self._trouble = time.time(), None
            self._order = self._tried("The order of approvals cannot be read", self._registry.order) or self._order
            approved = self._tried("The registry does not answer", lambda: self._registry.approved(self._order))
            if approved is not None:
                self._server = next(filter(None, map(self._loaded, reversed(approved))), None)
        return self._server

    def _loaded(self, version: Version) -> Server | None:
        def load() -> Server:
            return Server(Policy(self._registry.artifact(version).files[POLICY_FILE]), version.number)

        server = self._kept.pop(version.number, None) or self._tried(f"Version {version.number} cannot be loaded", load)
        if server:
            self._kept = dict([*self._kept.items()][-1:]) | {version.number: server}
        return server

    def _tried(self, trouble: str, call: Callable[[], T]) -> T | None:
        try:
            return call()
        except (BotoCoreError, ClientError, WakelineError) as error:
            logger.error("SERVING_FAULT %s: %r", trouble, error)
            self._trouble = trouble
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
