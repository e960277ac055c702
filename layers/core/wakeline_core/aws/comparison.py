"""The training job that judges a run's winner against the logged controller and the serving policy."""

from typing import Any

from wakeline_core.aws.trial import CANDIDATE_CHANNEL, MODEL_CHANNEL, SERVING_CHANNEL

SUFFIX = "-compare"


def comparison_name(run: str) -> str:
    """SageMaker refuses a second job of one name, so no event can start two."""
    return run + SUFFIX


def comparison_request(tuning_job: dict[str, Any], candidate: str, serving: tuple[int, str] | None) -> dict[str, Any]:
    """On the trials' own image, code, logs and kind of instance, for which the account is known to have a quota."""
    trial = tuning_job["TrainingJobDefinition"]
    models = {CANDIDATE_CHANNEL: candidate} | ({SERVING_CHANNEL: serving[1]} if serving else {})
    channels = [
        channel
        for channel in trial["InputDataConfig"]
        if channel["ChannelName"] not in (MODEL_CHANNEL, SERVING_CHANNEL)
    ]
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
    return {
        "TrainingJobName": comparison_name(tuning_job["HyperParameterTuningJobName"]),
        "AlgorithmSpecification": {
            key: trial["AlgorithmSpecification"][key] for key in ("TrainingImage", "TrainingInputMode")
        },
        "HyperParameters": static | ({"serving_version": str(serving[0])} if serving else {}),
        "InputDataConfig": channels,
        "ResourceConfig": trial["ResourceConfig"] | {"InstanceCount": 1},
        **{key: trial[key] for key in same if key in trial},
    }


def candidate_of(comparison: dict[str, Any]) -> str:
    (channel,) = (channel for channel in comparison["InputDataConfig"] if channel["ChannelName"] == CANDIDATE_CHANNEL)
    return channel["DataSource"]["S3DataSource"]["S3Uri"]
