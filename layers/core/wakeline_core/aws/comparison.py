"""Holds the training job that closes a run: it searches beside the tuner's winners, and judges its pick."""

from typing import Any

from wakeline_core.aws.account import inherited_from, tagged
from wakeline_core.aws.records import Summary
from wakeline_core.aws.trial import SERVING_CHANNEL, WINNER_CHANNELS

SUFFIX = "-compare"


def comparison_name(run: str) -> str:
    """SageMaker refuses a second job of one name, so no event can start two."""
    return run + SUFFIX


def comparison_request(
    tuning_job: dict[str, Any], winners: list[str], serving: tuple[int, str] | None, run: Summary
) -> dict[str, Any]:
    """Builds a request for the closing job on the trials' own image, code, logs and kind of instance, for which the
    account is known to have a quota.
    """
    trial, closing = tuning_job["TrainingJobDefinition"], run.closing
    models = dict(zip(WINNER_CHANNELS, winners[: 3 if closing else 1], strict=False)) | (
        {SERVING_CHANNEL: serving[1]} if serving else {}
    )
    channels = [channel for channel in trial["InputDataConfig"] if channel["ChannelName"] != SERVING_CHANNEL]
    channels += [s3_channel(name, uri) for name, uri in models.items()]
    static = {name: value for name, value in trial["StaticHyperParameters"].items() if not name.startswith("_tuning")}
    name, own = comparison_name(tuning_job["HyperParameterTuningJobName"]), dict[str, Any]()
    if closing:
        static["search_minutes"] = str(closing.search_minutes)
        limits = trial["StoppingCondition"]
        own["StoppingCondition"] = {
            key: 60 * closing.minutes * limit // limits["MaxRuntimeInSeconds"]
            for key, limit in limits.items()
            if key != "MaxPendingTimeInSeconds"
        }
        own["CheckpointConfig"] = trial["CheckpointConfig"] | {
            "S3Uri": trial["CheckpointConfig"]["S3Uri"].rstrip("/") + f"{SUFFIX}/"
        }
    return {
        "TrainingJobName": name,
        "HyperParameters": static | ({"serving_version": str(serving[0])} if serving else {}),
        "InputDataConfig": channels,
        "ResourceConfig": trial["ResourceConfig"] | {"InstanceCount": 1},
        **{key: trial[key] for key in ("StoppingCondition", "EnableManagedSpotTraining") if key in trial},
        **inherited_from(trial),
        **tagged(run.tags),
        **own,
    }


def s3_channel(name: str, uri: str) -> dict[str, Any]:
    return {"ChannelName": name, "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}}


def channels_of(job: dict[str, Any]) -> dict[str, str]:
    return {own["ChannelName"]: own["DataSource"]["S3DataSource"]["S3Uri"] for own in job.get("InputDataConfig", ())}
