"""Fills in the `[train]` keys that a job leaves open, from the size of its log and of its budget.

The keys' own defaults suit a few signals and some thousands of rows. What a job sets is never changed.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch

from wakeline.compute.cores import available_cores
from wakeline.control.analysed_log import AnalysedLog
from wakeline.plant.log_sample import is_large
from wakeline_core.job import Job
from wakeline_core.job.spec import Range

LONG_RUN = 20_000  # Updates. After these, the inverse schedule has left the actor a tenth of its rate.
EPOCHS = 10  # That `train` makes over a large log.
TURNS = 20  # That the learners share in a search.
UPDATES_A_SECOND = {"cpu": 1000, "cuda": 2500}  # More than a learner makes, so that the clock ends its turn.
# The least seconds of a search, on all cores together; and the layers, the width and the batch that these can train.
SIZES = ((0, 2, 128, 256), (1200, 2, 256, 256), (7200, 3, 256, 256), (72_000, 3, 256, 1024))
CORES_IN_A_GPU = 20  # A guess, which no run has checked.
FIRST_WEIGHT, WEIGHTS = 5.0, Range(min=1, max=30)  # With many actions, a critic is soon beyond the data.


def sized(job: Job, dataset: AnalysedLog, device: torch.device, start: Mapping[str, int], searches: bool) -> Job:
    """`start` is the shape of a warm start's networks. A job that `searches` has its `[tune] minutes` to spend."""
    train, keys = job.train, dict[str, object](start)
    if job.simulator and not searches:  # Online rounds go on from where the offline ones stop.
        return job
    if is_large(dataset) and train.algorithm != "dqn":
        keys = _for_a_large_log(job, dataset, device, searches) | keys
        if "conservative_weight" not in job.tune.model_fields_set:
            job = job.model_copy(update={"tune": job.tune.model_copy(update={"conservative_weight": WEIGHTS})})
    elif train.length > LONG_RUN and not searches:
        keys["schedule"] = "cosine"
    return job.with_train(**{key: value for key, value in keys.items() if key not in train.model_fields_set})


def _for_a_large_log(job: Job, dataset: AnalysedLog, device: torch.device, searches: bool) -> dict[str, object]:
    minutes, on_a_gpu = job.tune.time_limit_minutes if searches else None, device.type == "cuda"
    cores = CORES_IN_A_GPU if on_a_gpu else job.train.threads or available_cores()
    work = 60 * minutes * cores if minutes else SIZES[2 if on_a_gpu else 0][0]
    _, layers, units, batch = [size for size in SIZES if work >= size[0]][-1]
    if minutes:
        updates = 60 * minutes * (1 if on_a_gpu else cores) / TURNS * UPDATES_A_SECOND[device.type]
    else:
        updates = float(np.clip(EPOCHS * len(dataset.transitions) / batch, 5120, 50_000)) * (10 if on_a_gpu else 1)
    is_long, length = updates > 5 * LONG_RUN, np.average(dataset.steps, weights=dataset.steps + 1e-9)
    return {
        "number_of_layers": layers,
        "hidden_units": units,
        "batch_size": batch,
        "updates_per_iteration": math.ceil(updates / 20),
        # The policy looks a quarter of an episode ahead, but no less far than in a small log, nor over 100 steps.
        "discount": round(1 - 1 / float(np.clip(length / 4, 1 / 0.03, 100)), 3),
        "actor_learning_rate": 3e-4 if is_long else 1e-3,
        "critic_learning_rate": 3e-4 if is_long else 2e-3,
        "target_update_rate": 0.005 if is_long else 0.05,
        "schedule": "cosine",
        "conservative_weight": FIRST_WEIGHT,
        "start_from_clone": not job.discrete,
    }
