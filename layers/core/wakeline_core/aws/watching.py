"""On a schedule, a small job holds the logs that came after the serving policy's run against that run's plant model."""

import json
import sys
import tarfile
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from wakeline_core.aws.comparison import comparison_name
from wakeline_core.aws.deployment import ACTIVE, Deployment
from wakeline_core.aws.records import error_code, run_key
from wakeline_core.aws.registry import Registry
from wakeline_core.aws.s3 import S3Uri
from wakeline_core.aws.trial import MODEL_CHANNEL, SERVING_CHANNEL, WATCHED_CHANNEL, WINNER_CHANNELS
from wakeline_core.result import PLANT_FILE, WATCH_FILE, Watched

SUFFIX = "-watch"
LONGEST_SECONDS = 1800  # A watch trains nothing, so this only stops one that hangs.


def start_watching(deployment: Deployment, registry: Registry) -> str:
    """Starts a watch with the code and the job file of the policy's own run. At most one job starts in an hour."""
    version, artifact, _ = registry.serving()
    run = version.description.partition(": ")[0] if version else ""
    closing = deployment.training_job(comparison_name(run)) if artifact and PLANT_FILE in artifact.files else None
    if not (artifact and closing):
        return "no policy with a plant model serves"
    unused = (MODEL_CHANNEL, SERVING_CHANNEL, *WINNER_CHANNELS)
    channels = [channel for channel in closing["InputDataConfig"] if channel["ChannelName"] not in unused]
    source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": artifact.uri}}
    try:
        deployment.sagemaker.create_training_job(
            TrainingJobName=f"{run}-{datetime.now(UTC):%y%m%d%H}{SUFFIX}",
            AlgorithmSpecification={
                k: closing["AlgorithmSpecification"][k] for k in ("TrainingImage", "TrainingInputMode")
            },
            InputDataConfig=[*channels, {"ChannelName": WATCHED_CHANNEL, "DataSource": source}],
            ResourceConfig={
                "InstanceType": deployment.settings.watch_instance_type,
                "InstanceCount": 1,
                "VolumeSizeInGB": closing["ResourceConfig"].get("VolumeSizeInGB") or 30,
            },
            StoppingCondition={"MaxRuntimeInSeconds": LONGEST_SECONDS},
            **{
                key: closing[key]
                for key in ("HyperParameters", "RoleArn", "OutputDataConfig", "Environment")
                if key in closing
            },
        )
    except ClientError as error:
        if error_code(error) != "ResourceInUse":
            raise
    return "watching"


def report_watching(deployment: Deployment, name: str) -> str:
    run, store = name.removesuffix(SUFFIX).rpartition("-")[0], deployment.store
    summary = store.summary(run)
    job = deployment.training_job(name) if summary and summary.group == deployment.settings.group else None
    if not job or job["TrainingJobStatus"] in ACTIVE:
        return "watching" if job else "not a run of this deployment"
    if job["TrainingJobStatus"] != "Completed":
        deployment.notify("the plant could not be watched", f"{name} did not finish. {job.get('FailureReason', '')}")
        return "failed"
    address = S3Uri.parse(job["ModelArtifacts"]["S3ModelArtifacts"])
    with tarfile.open(
        fileobj=store.s3.get_object(Bucket=address.bucket, Key=address.key)["Body"], mode="r|gz"
    ) as archive:
        streams = (archive.extractfile(member) for member in archive if member.name.removeprefix("./") == WATCH_FILE)
        watched = Watched.model_validate_json(next(filter(None, streams)).read())
    changed = watched.status == "changed"
    sys.stdout.write(json.dumps({"plant_changed": int(changed)}) + "\n")  # The stack's metric reads this line.
    if changed:
        deployment.notify("the plant has changed", watched.reason)
        if function := deployment.settings.launch_function:  # As a schedule would, so that runs do not overlap.
            event = json.dumps({"detail-type": "Scheduled Event", "id": name})
            deployment.session.client("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=event)
    store.put(run_key(run, WATCH_FILE), watched.model_dump_json().encode())
    return watched.status
