"""Holds the training job that closes a run: it searches beside the tuner's winners, and judges its pick."""

from typing import Any

from wakeline_core.aws.records import Closing
from wakeline_core.aws.trial import CANDIDATE_CHANNEL, SERVING_CHANNEL, WINNER_CHANNELS

SUFFIX = "-compare"


def comparison_name(run: str) -> str:
    """SageMaker refuses a second job of one name, so no event can start two."""
    return run + SUFFIX


def comparison_request(
    tuning_job: dict[str, Any], winners: list[str], serving: tuple[int, str] | None, closing: Closing | None
) -> dict[str, Any]:
    """Builds a request for the closing job on the trials' own image, code, logs and kind of instance, for which the
    account is known to have a quota.
    """
    trial = tuning_job["TrainingJobDefinition"]
    models = dict(zip(WINNER_CHANNELS, winners[: 3 if closing else 1], strict=False)) | (
        {SERVING_CHANNEL: serving[1]} if serving else {}
    )
    channels = [channel for channel in trial["InputDataConfig"] if channel["ChannelName"] != SERVING_CHANNEL]
    channels += [
        {"ChannelName": name, "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}}
        for name, uri in models.items()
    ]
    static = {name: value for name, value in trial["StaticHyperParameters"].items() if not name.startswith("_tuning")}
    same = (
        "RoleArn",
        "OutputDataConfig",
        "StoppingCondition",
        "EnableManagedSpotTraining",
        "Environment",
    )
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
        "AlgorithmSpecification": {
            key: trial["AlgorithmSpecification"][key] for key in ("TrainingImage", "TrainingInputMode")
        },
        "HyperParameters": static | ({"serving_version": str(serving[0])} if serving else {}),
        "InputDataConfig": channels,
        "ResourceConfig": trial["ResourceConfig"] | {"InstanceCount": 1},
        **{key: trial[key] for key in same if key in trial},
        **own,
    }


def candidate_of(comparison: dict[str, Any]) -> str:
    (channel,) = (channel for channel in comparison["InputDataConfig"] if channel["ChannelName"] == CANDIDATE_CHANNEL)
    return channel["DataSource"]["S3DataSource"]["S3Uri"]
