"""Works out how long each part of a run may take, and what that can cost."""

import math
from dataclasses import dataclass

from wakeline_core.aws.records import Closing
from wakeline_core.aws.settings import Settings
from wakeline_core.errors import Refusal
from wakeline_core.job import Job

STOPPING_MINUTES = 2  # That a stopped job gets to save.
OVERHEAD_MINUTES = 20  # For the closing job to install, read the logs and write.
LEAST_TUNING_MINUTES = 10  # Starting an instance takes a good part of this.


@dataclass(frozen=True)
class Budget:
    tuning_minutes: int
    closing: Closing | None
    most_hours: float  # Of one instance.


def budget_for(settings: Settings, job: Job, trials: int, hosts: int) -> Budget:
    closing, other_minutes = None, settings.max_trial_minutes + STOPPING_MINUTES if settings.group else 0
    if settings.group and not job.simulator:
        search = job.tune.time_limit_minutes or settings.max_trial_minutes
        closing = Closing(search_minutes=search, minutes=math.ceil(search) + OVERHEAD_MINUTES)
        other_minutes = closing.minutes + STOPPING_MINUTES
    at_once, minutes = hosts * min(settings.max_parallel_jobs, trials), settings.max_tuning_minutes
    other_minutes += (at_once + bool(settings.group)) * settings.warm_pool_minutes  # An idle instance is billed too.
    if settings.max_instance_hours:
        left = math.floor((60 * settings.max_instance_hours - other_minutes) / at_once) - STOPPING_MINUTES
        if left < LEAST_TUNING_MINUTES:
            least = (other_minutes + at_once * (LEAST_TUNING_MINUTES + STOPPING_MINUTES)) / 60
            raise Refusal(
                f"MAX_INSTANCE_HOURS is {settings.max_instance_hours:g}, and this run needs at least {least:.2f}. "
                "Raise it, or lower [tune] minutes or MAX_PARALLEL_JOBS."
            )
        minutes = min(minutes, left)
    by_trials = hosts * trials * (settings.max_trial_minutes + STOPPING_MINUTES)
    return Budget(minutes, closing, (min(by_trials, at_once * (minutes + STOPPING_MINUTES)) + other_minutes) / 60)


def cost_text(hours: float, instance_type: str, price: float | None) -> str:
    money = f", or {hours * price:,.2f} at {price:g} an hour" if price is not None else ""
    return f"{hours:.3g} instance-hours of {instance_type}{money}"
