"""Holds a boto3 session for AWS, or for the stand-in that `wakeline local` runs."""

import os
from collections.abc import Mapping
from typing import Any

import boto3
import botocore.loaders
import botocore.session
from botocore.config import Config

from wakeline_core.errors import Refusal

_LOADER = botocore.loaders.create_loader()


def _core() -> Any:
    """Sessions share the service models, since SageMaker's takes most of a second to parse."""
    core = botocore.session.get_session()
    core.register_component("data_loader", _LOADER)
    return core


def aws_session(environment: Mapping[str, str]) -> boto3.Session:
    session = boto3.Session(region_name=environment.get("AWS_REGION"), botocore_session=_core())
    if not session.region_name:
        raise Refusal("No AWS region is set. Set AWS_DEFAULT_REGION.")
    return session


class LocalSession(boto3.Session):
    """Sends every service to one endpoint, also from clients that the SageMaker SDK makes for itself.

    Its credentials are dummies, so real ones never leave for an endpoint that is not AWS.
    """

    def __init__(self, endpoint: str) -> None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        super().__init__(
            aws_access_key_id="local", aws_secret_access_key="local", region_name=region, botocore_session=_core()
        )
        self._endpoint = endpoint

    def client(self, *args: Any, **kwargs: Any) -> Any:
        config = Config(s3={"addressing_style": "path"}, retries={"max_attempts": 1}, proxies={})
        return super().client(*args, **kwargs | {"endpoint_url": self._endpoint, "config": config})
