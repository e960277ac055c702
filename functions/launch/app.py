"""Starts a SageMaker tuning job and returns without waiting for it."""

import json
import os
from typing import Any

from aws_lambda_powertools import Logger

from wakeline_core.aws.event import LaunchEvent
from wakeline_core.aws.launch import launch, preview
from wakeline_core.aws.turns import launch_due_jobs
from wakeline_core.errors import Refusal

logger = Logger(service="wakeline-launch")


def lambda_handler(event: object, context: object) -> dict[str, Any]:
    logger.append_keys(function_request_id=getattr(context, "aws_request_id", None))
    try:
        happened, told = _handle(event)
    except Refusal as refusal:
        # Returned, not raised: Lambda's retries would only be refused again.
        logger.error("Refused", extra={"reason": str(refusal)})
        return {"statusCode": 400, "body": json.dumps({"message": str(refusal)})}
    body = {key: value for key, value in told.items() if value}
    logger.info(happened, extra=body)
    return {"statusCode": 200, "body": json.dumps(body)}


def _handle(event: object) -> tuple[str, dict[str, Any]]:
    if event == {"due": True}:
        return "Looked for jobs that are due", {"Jobs": launch_due_jobs(os.environ)}
    if LaunchEvent.is_a_dry_run(event):
        request, hours, notes = preview(event, os.environ)
        return "Dry run", {"Request": request, "InstanceHours": hours, "Notes": notes}
    launched = launch(event, os.environ)
    told = {"TuningJobName": launched.name, "Skipped": launched.skipped, "Notes": launched.notes}
    return "Skipped" if launched.skipped else "Already started" if launched.repeated else "Started", told
