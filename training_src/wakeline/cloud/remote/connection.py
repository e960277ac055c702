"""Works out where a command finds the deployment's settings."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

from wakeline_core.aws.settings import local_environment
from wakeline_core.errors import Refusal, WakelineError, quoted

DEFAULT_STACK = "wakeline"


@contextmanager
def connected(stack: str | None, local: bool) -> Iterator[dict[str, str]]:
    """Gives the launcher's environment, and puts AWS's errors into one message."""
    if not all(map(importlib.util.find_spec, ("boto3", "sagemaker"))):
        raise Refusal("This command needs boto3 and the SageMaker SDK. Install the aws extra: pip install '.[aws]'")
    from botocore.exceptions import BotoCoreError, ClientError

    if local and stack:
        raise Refusal("Give --stack or --local, not both.")
    try:
        if local:
            yield local_environment(os.environ)
        elif not stack and os.environ.get("SAGEMAKER_TRAINING_BUCKET"):
            yield dict(os.environ)
        else:
            yield dict(os.environ) | _of_stack(stack or DEFAULT_STACK)
    except (BotoCoreError, ClientError) as error:
        hint = "Is `wakeline local` running?" if local else "Check the credentials, the region and the permissions."
        raise WakelineError(f"AWS did not do as asked: {error}. {hint}") from None


def _of_stack(stack: str) -> dict[str, str]:
    from wakeline_core.aws.records import error_code
    from wakeline_core.aws.session import aws_session

    session = aws_session(os.environ)
    cloudformation = session.client("cloudformation")
    try:
        outputs = cloudformation.describe_stacks(StackName=stack)["Stacks"][0].get("Outputs", ())
    except cloudformation.exceptions.ClientError as error:
        if error_code(error) != "ValidationError":
            raise
        outputs = ()
    named = {output["OutputKey"]: output["OutputValue"] for output in outputs}
    if launcher := named.get("LaunchFunctionName"):
        variables = session.client("lambda").get_function_configuration(FunctionName=launcher)["Environment"]
        functions = {"LAUNCH_FUNCTION": launcher, "SERVE_FUNCTION": named.get("ServeFunctionName", "")}
        return variables["Variables"] | functions
    raise Refusal(
        f"There is no Wakeline stack named {quoted(stack)} in {session.region_name}. Give --stack, or --local."
    )
