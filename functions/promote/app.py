"""Takes a finished tuning job's winner through its comparison to the Model Registry."""

import os

from aws_lambda_powertools import Logger

from wakeline_core.aws.promotion import promote

logger = Logger(service="wakeline-promote")


def lambda_handler(event: object, context: object) -> dict[str, str]:
    logger.append_keys(function_request_id=getattr(context, "aws_request_id", None))
    runs = promote(event, os.environ)
    logger.info("Looked at", extra={"runs": runs})
    return runs
