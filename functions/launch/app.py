"""Starts a SageMaker tuning job and returns without waiting for it."""

import json
import os
from typing import Any

from aws_lambda_powertools import Logger

from wakeline_core.aws.launch import launch
from wakeline_core.errors import Refusal

logger = Logger(service="wakeline-launch")


def lambda_handler(event: object, context: object) -> dict[str, Any]:
    logger.append_keys(function_request_id=getattr(context, "aws_request_id", None))
    try:
        launched = launch(event, os.environ)
    except Refusal as refusal:
        # Returned, not raised: Lambda's retries would only be refused again.
        logger.error("Refused", extra={"reason": str(refusal)})
        return {"statusCode": 400, "body": json.dumps({"message": str(refusal)})}
    told = {"TuningJobName": launched.name, "Skipped": launched.skipped, "Notes": launched.notes}
    body = {key: value for key, value in told.items() if value}
    logger.info("Skipped" if launched.skipped else "Already started" if launched.repeated else "Started", extra=body)
    return {"statusCode": 200, "body": json.dumps(body)}
