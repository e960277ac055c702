"""Answers states with the approved policy's actions."""

import functools
import os
from typing import Any

from wakeline_core.aws.endpoint import Endpoint


@functools.cache
def _endpoint() -> Endpoint:
    return Endpoint(os.environ)


def lambda_handler(event: object, context: object) -> dict[str, Any]:
    return _endpoint().handle(event)
