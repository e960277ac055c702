"""A boto3 session for AWS, or for the stand-in that `wakeline local` runs."""

import os
from typing import Any

import boto3
from botocore.config import Config


class LocalSession(boto3.Session):
    """Sends every service to one endpoint, also from clients that the SageMaker SDK makes for itself.

    Its credentials are dummies, so real ones never leave for an endpoint that is not AWS.
    """

    def __init__(self, endpoint: str) -> None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        super().__init__(aws_access_key_id="local", aws_secret_access_key="local", region_name=region)
        self._endpoint = endpoint

    def client(self, *args: Any, **kwargs: Any) -> Any:
        config = Config(s3={"addressing_style": "path"}, retries={"max_attempts": 1}, proxies={})
        return super().client(*args, **kwargs | {"endpoint_url": self._endpoint, "config": config})
