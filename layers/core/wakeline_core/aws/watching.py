"""On a schedule, a small job holds the logs that came after the serving policy's run against that run's plant model."""

import hashlib
import json
import sys
import tarfile
from datetime import UTC, datetime
from typing import Any

from botocore.exceptions import ClientError

from wakeline_core.aws.account import cpu_image, inherited_from, tagged, with_account_rules
from wakeline_core.aws.comparison import channels_of, comparison_name, s3_channel
from wakeline_core.aws.deployment import ACTIVE, Deployment
from wakeline_core.aws.records import WATCH, Run, Watching, error_code, run_key
from wakeline_core.aws.s3 import S3Object, S3Uri, list_objects
from wakeline_core.aws.settings import ServiceSettings
from wakeline_core.aws.trial import MODEL_CHANNEL, SERVING_CHANNEL, WATCHED_CHANNEL, WINNER_CHANNELS
from wakeline_core.result import PLANT_FILE, WATCH_FILE, Watched

SUFFIX = "-watch"
LONGEST_SECONDS = 1800  # A watch trains nothing, so this only stops one that hangs.


def start_watching(deployment: Deployment, only_if_waiting: bool = False) -> str:
    """Starts a watch with the code and the job file of the policy's own run. At most one job starts in an hour."""
    store = deployment.store
    before = store.get(store.own(WATCH), Watching) or Watching()
    if only_if_waiting and not before.waits_for_a_quota:
        return "not due"
    assert deployment.registry
    version, artifact, _ = deployment.registry.serving()
    name = version.description.partition(": ")[0] if version else ""
    closing = deployment.training_job(comparison_name(name)) if artifact and PLANT_FILE in artifact.files else None
    if not (artifact and closing and (run := store.get(run_key(name), Run))):
        return "no policy with a plant model serves"
    fresh = _fresh_logs(deployment, run)
    digest = hashlib.sha256(repr((name, fresh)).encode()).hexdigest()
    if not fresh or digest == before.watched:
        return "no new logs"
    try:
        deployment.sagemaker.create_training_job(**_request(deployment.settings, run, closing, artifact.uri))
    except ClientError as error:
        if error_code(error) == "ResourceInUse":
            return "watching"
        if error_code(error) != "ResourceLimitExceeded":
            raise
        if not before.waits_for_a_quota:
            deployment.notify(
                "the plant cannot be watched",
                f"A SageMaker quota is too low: {error.response['Error'].get('Message', '')} It is tried again every "
                "hour. Ask for more in Service Quotas, or change WatchInstanceType.",
            )
        store.put(store.own(WATCH), Watching(watched=before.watched, waits_for_a_quota=True))
        return "waiting for a quota"
    store.put(store.own(WATCH), Watching(watched=digest))
    return "watching"


def _fresh_logs(deployment: Deployment, run: Run) -> list[S3Object]:
    """Returns the objects that have come, or changed their size, since the run. The job reads no others."""
    fresh = []
    for prefix, objects in run.channels.values():
        known = {(item.key, item.size) for item in objects}
        listed = list_objects(deployment.store.s3, S3Uri.parse(prefix)) if prefix else []
        fresh += [item for item in listed if item.size and (item.key, item.size) not in known]
    return fresh


def _request(settings: ServiceSettings, run: Run, closing: dict[str, Any], model: str) -> dict[str, Any]:
    unused = (MODEL_CHANNEL, SERVING_CHANNEL, *WINNER_CHANNELS)
    channels = {name: uri for name, uri in channels_of(closing).items() if name not in unused}
    request: dict[str, Any] = inherited_from(closing) | {
        "TrainingJobName": f"{run.name}-{datetime.now(UTC):%y%m%d%H}{SUFFIX}",
        "HyperParameters": closing["HyperParameters"],
        "InputDataConfig": [s3_channel(*own) for own in (channels | {WATCHED_CHANNEL: model}).items()],
        "ResourceConfig": {
            "InstanceType": settings.watch_instance_type,
            "InstanceCount": 1,
            "VolumeSizeInGB": closing["ResourceConfig"].get("VolumeSizeInGB"),
        },
        "StoppingCondition": {"MaxRuntimeInSeconds": LONGEST_SECONDS},
    }
    algorithm = request["AlgorithmSpecification"]
    algorithm["TrainingImage"] = cpu_image(algorithm["TrainingImage"], settings)
    return with_account_rules(request, settings) | tagged(run.tags | settings.tags)


def report_watching(deployment: Deployment, name: str) -> str:
    run, store, job = name.removesuffix(SUFFIX).rpartition("-")[0], deployment.store, deployment.training_job(name)
    if not job or job["TrainingJobStatus"] in ACTIVE:
        return "watching" if job else "not started"
    if job["TrainingJobStatus"] != "Completed":
        store.put(store.own(WATCH), Watching())  # So that the same logs are watched again.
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
        if function := deployment.settings.retraining_function:  # As a schedule would, so that runs do not overlap.
            deployment.send(function, {"detail-type": "Scheduled Event", "id": name, "job": deployment.job})
    store.put(run_key(run, WATCH_FILE), watched.model_dump_json().encode())
    return watched.status
