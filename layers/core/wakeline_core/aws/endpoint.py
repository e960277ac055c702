"""The serving function's state: the approved policy, looked up again every few seconds."""

import base64
import binascii
import json
import logging
import math
import sys
import time
from collections.abc import Mapping
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.registry import Registry
from wakeline_core.errors import Refusal, WakelineError
from wakeline_core.policy import POLICY_FILE, Policy
from wakeline_core.serving import Server, TooLarge, parse_request

# A controller is waiting, and the policy at hand is a good answer to a slow AWS.
_IMPATIENT = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
_FAULTS = (BotoCoreError, ClientError, WakelineError)

logger = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, environment: Mapping[str, str]) -> None:
        deployment = Deployment.from_environment(environment, _IMPATIENT)
        if not deployment.registry:
            raise Refusal("MODEL_PACKAGE_GROUP is not set, so there is no policy to serve. Set it.")
        self._registry: Registry = deployment.registry
        self._refresh_seconds = deployment.settings.refresh_seconds
        self._server: Server | None = None
        self._loaded: dict[int, Server] = {}  # The last two, so that going back needs no download.
        self._checked = -math.inf

    def handle(self, event: Any) -> dict[str, Any]:
        """A function URL's event, or the request itself."""
        try:
            request = _request(event)
            if not (server := self._current()):
                return _reply(503, {"message": "No policy is approved, or none can be loaded. Approve a version."})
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
        if not self._server or abs(time.time() - self._checked) >= self._refresh_seconds:
            self._checked = time.time()
            try:
                self._refresh()
            except _FAULTS as error:
                logger.error("SERVING_FAULT The registry did not answer, so the policy stays as it was: %r", error)
        return self._server

    def _refresh(self) -> None:
        for version in reversed(self._registry.approved()):
            try:
                self._server = self._loaded.pop(version.number, None) or Server(
                    Policy(self._registry.artifact(version).files[POLICY_FILE]), version.number
                )
                self._loaded = dict([*self._loaded.items()][-1:]) | {version.number: self._server}
                return
            except _FAULTS as error:
                logger.error(
                    "SERVING_FAULT Version %d cannot be loaded, so an earlier one serves: %r", version.number, error
                )
        self._server = None


def _request(event: Any) -> Any:
    if not isinstance(event, dict) or not ("requestContext" in event or "body" in event):
        return event
    body = event.get("body") or ""
    if not isinstance(body, str):
        return body
    try:
        return parse_request(base64.b64decode(body) if event.get("isBase64Encoded") else body)
    except binascii.Error:
        raise Refusal("The request's body is not valid base64.") from None


def _reply(status: int, body: dict[str, Any]) -> dict[str, Any]:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
