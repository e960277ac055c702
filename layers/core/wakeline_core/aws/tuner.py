"""Builds the tuner. No other module uses the SageMaker SDK. Importing it takes seconds, so do it inside a handler."""

import os

import boto3
from sagemaker.core import image_uris
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.parameter import CategoricalParameter, ContinuousParameter, IntegerParameter
from sagemaker.core.shapes import (
    BestObjectiveNotImproving,
    CheckpointConfig,
    HyperParameterTuningJobWarmStartConfig,
    OutputDataConfig,
    ParentHyperParameterTuningJob,
    StoppingCondition,
    TuningJobCompletionCriteria,
)
from sagemaker.core.training.configs import Compute
from sagemaker.train.model_trainer import ModelTrainer
from sagemaker.train.tuner import HyperparameterTuner

from wakeline_core.aws.account import job_environment
from wakeline_core.aws.tuning_request import Plan
from wakeline_core.errors import Refusal
from wakeline_core.metrics import OBJECTIVE_DIRECTIONS, metric_definitions

IMAGE_FRAMEWORK, IMAGE_VERSION = "pytorch-amzn2023", "2.13"
LOCAL_INSTANCE_TYPE = "ml.m5.xlarge"  # The request needs a real type; the stand-in ignores it.
SPOT_WAIT_FACTOR = 2  # The wait includes the run, so this allows as long again for capacity.


def build_tuner(plan: Plan, session: boto3.Session) -> HyperparameterTuner:
    # The SDK would otherwise simulate the role's policies, which needs IAM rights the launcher lacks.
    os.environ["SAGEMAKER_VALIDATE_ROLE"] = "false"
    settings = plan.settings
    instance_type = LOCAL_INSTANCE_TYPE if settings.is_local else settings.instance_type
    runtime = 60 * settings.max_trial_minutes
    wait = {"max_wait_time_in_seconds": SPOT_WAIT_FACTOR * runtime} if settings.use_spot else {}
    try:
        # No `source_code`: the plan names the script and its bundle, as the image's toolkit reads them.
        # With it, the SDK also uploads a channel of drivers that a tuning job never runs.
        trainer = ModelTrainer(
            sagemaker_session=Session(boto_session=session, default_bucket=settings.bucket),
            role=settings.role,
            base_job_name=plan.name,
            training_image=settings.image or _image(instance_type, session.region_name),
            compute=Compute(
                instance_type=instance_type,
                instance_count=plan.run.hosts,
                enable_managed_spot_training=settings.use_spot,
            ),
            stopping_condition=StoppingCondition(max_runtime_in_seconds=runtime, **wait),
            output_data_config=OutputDataConfig(s3_output_path=f"s3://{settings.bucket}/training/"),
            checkpoint_config=CheckpointConfig(
                s3_uri=f"s3://{settings.bucket}/checkpoints/{plan.name}/", local_path="/opt/ml/checkpoints"
            ),
            hyperparameters=dict(plan.hyperparameters),
            environment=job_environment(settings),
        )
    except ValueError as error:
        if "does not exist" not in str(error):
            raise
        raise Refusal(f"SAGEMAKER_TRAINING_ROLE is {settings.role}, which does not exist. Give a role's ARN.") from None
    ranges = {
        name: IntegerParameter(int(span.min), int(span.max), "Logarithmic")
        if name == "passes"
        else ContinuousParameter(span.min, span.max, "Logarithmic")
        for name, span in plan.ranges.items()
    }
    if plan.algorithms:
        ranges["algorithm"] = CategoricalParameter(list(plan.algorithms))
    return HyperparameterTuner(
        model_trainer=trainer,
        objective_metric_name=plan.objective,
        objective_type=OBJECTIVE_DIRECTIONS[plan.objective],
        hyperparameter_ranges=ranges,
        metric_definitions=metric_definitions(plan.metrics),
        max_jobs=plan.trials,
        max_parallel_jobs=min(settings.max_parallel_jobs, plan.trials),
        max_runtime_in_seconds=60 * plan.budget.tuning_minutes,
        completion_criteria_config=_convergence(settings.patience) if 0 < settings.patience < plan.trials else None,
        early_stopping_type="Auto" if settings.early_stopping else "Off",
        warm_start_config=_warm_start(plan.parent) if plan.parent else None,
    )


def _convergence(trials: int) -> TuningJobCompletionCriteria:
    stalled = BestObjectiveNotImproving(max_number_of_training_jobs_not_improving=trials)
    return TuningJobCompletionCriteria(best_objective_not_improving=stalled)


def _warm_start(parent: str) -> HyperParameterTuningJobWarmStartConfig:
    """The other type is only for the very same data."""
    parents = [ParentHyperParameterTuningJob(hyper_parameter_tuning_job_name=parent)]
    return HyperParameterTuningJobWarmStartConfig(
        parent_hyper_parameter_tuning_jobs=parents, warm_start_type="TransferLearning"
    )


def _image(instance_type: str, region: str) -> str:
    if instance_type.startswith(("ml.p2.", "ml.p3", "ml.trn", "ml.inf")):
        raise Refusal(
            f"TRAIN_INSTANCE_TYPE is {instance_type}, whose accelerator is too old for the image's CUDA 13, "
            "or is no GPU. Use ml.g5.xlarge, or a CPU type."
        )
    try:
        return image_uris.retrieve(
            IMAGE_FRAMEWORK, region, version=IMAGE_VERSION, instance_type=instance_type, image_scope="training"
        )
    except ValueError:
        raise Refusal(f"The SDK knows no PyTorch {IMAGE_VERSION} image in {region}. Set TRAINING_IMAGE_URI.") from None
