"""Holds the token that a job's hosts share. Hyperparameters and variables can be read by anyone who can describe the
job.
"""

import contextlib
import hashlib
import hmac
import secrets
from typing import Any

from wakeline_core.aws.records import error_code
from wakeline_core.errors import Refusal


def parameter_name(run: str) -> str:
    return f"/wakeline/ray/{run}"


def issue(ssm: Any, run: str) -> None:
    """A repeated launch keeps the first one, which hosts may have read."""
    try:
        ssm.put_parameter(Name=parameter_name(run), Value=secrets.token_hex(32), Type="SecureString", Overwrite=False)
    except ssm.exceptions.ClientError as error:
        if error_code(error) != "ParameterAlreadyExists":
            raise Refusal(
                f"Cannot store the cluster's token: {error}. It needs ssm:PutParameter on /wakeline/ray/*."
            ) from None


def withdraw(ssm: Any, run: str) -> None:
    with contextlib.suppress(ssm.exceptions.ParameterNotFound):
        ssm.delete_parameter(Name=parameter_name(run))


def trial_token(ssm: Any, parameter: str, trial: str) -> str:
    """Each trial of a run gets its own."""
    try:
        secret = ssm.get_parameter(Name=parameter, WithDecryption=True)["Parameter"]["Value"]
    except ssm.exceptions.ClientError as error:
        raise Refusal(
            f"Cannot read the cluster's token, {parameter}: {error}. The role needs ssm:GetParameter."
        ) from None
    return hmac.new(secret.encode(), trial.encode(), hashlib.sha256).hexdigest()
