"""Every kind of job, as a trial and then as its closing job: on a GPU, and with only the packages that a job has.

With no card, the GPU is a pretend one.
"""

import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import tomlkit
import torch

from data_sets import data_set_job, drifting, noisy
from environments import with_only
from loop_support import loop_job
from markets import generated_job
from support import ROOT, TANK_JOB, TANK_SIMULATOR, corridor_job, metric_lines, result_in, tank_job, tank_rows
from wakeline import Policy, load_job
from wakeline.simulators.plants.mechanical import GoalCartPole
from wakeline_core.aws.bundle import RAY_REQUIREMENT

pytestmark = pytest.mark.slow

PATHS = "".join(f"{ROOT / folder}\n" for folder in ("training_src", "layers/core", "tests"))
PRETENDING = "" if torch.cuda.is_available() else "import pretend_gpu; pretend_gpu.install()\n"
PINNED = [line.partition("==")[0] for line in (ROOT / "training_src/requirements.txt").read_text().splitlines()]
ON_THE_IMAGE = ["torch", "numpy", *(name for name in PINNED if name[0] != "#")]
BRIEF = ["train.training_iterations=2", "train.updates_per_iteration=40", "train.hidden_units=32", "train.population=2"]
BRIEF += ["train.batch_size=64", "judge.model_updates=300"]
ENCODER = "import torch\nclass Wide(torch.nn.Linear):\n    def __init__(self, n):\n        super().__init__(n, 8)\n"


def with_an_encoder(folder):
    (folder / "own.py").write_text(ENCODER)
    return tank_job(folder)


def mixed(folder):
    rows = [row | {"stirrer": int(np.random.default_rng(n).random() < 0.5)} for n, row in enumerate(tank_rows())]
    return tank_job(folder, "stirrer = { values = [0, 1] }\n", rows)


def discrete(folder):
    tank_job(folder, rows=tank_rows(pumps=[0, 4, 8])).write_text(
        TANK_JOB.replace("min = 0, max = 8", "values = [0, 4, 8]")
    )
    return folder / "job.toml"


def short_loop(folder):
    return loop_job(folder, runs=16, steps=100)


def falling(folder):
    plant = GoalCartPole()
    return plant.write_job(folder, plant.controller(0.3, 0.4), 60, 0, 60)


def wide(folder):
    job = data_set_job(folder, drifting(noisy(1), 100, 0))
    (folder / "log.hdf5").rename(folder / "logs.csv")  # The name of every kind's channel. It is read by its content.
    return job


ALL_ON_THE_CARD = "train.threads=1"  # There is then no core beside it for the work in the model.
KINDS = {
    "continuous": (tank_job, []),
    "discrete": (discrete, []),
    "mixed": (mixed, [ALL_ON_THE_CARD]),
    "can end": (falling, []),
    "ensemble": (wide, []),
    "limits": (tank_job, ["limits.level.max=525"]),
    "loop": (short_loop, ["actions.valve.max_change=5"]),
    "loop with limits": (short_loop, ["logs.reward=next(measurement)", "limits.measurement.max=60", ALL_ON_THE_CARD]),
    "own encoder": (with_an_encoder, ["train.encoder=own:Wide"]),
    "logs and a simulator": (lambda folder: tank_job(folder, TANK_SIMULATOR), ["online.rounds=1"]),
    "dqn": (corridor_job, []),
    "order execution": (generated_job, ["online.rounds=1", "online.steps_per_round=300", "train.network=recurrent"]),
    "ppo": (corridor_job, ["train.algorithm=ppo", "online.rounds=1", "train.device=cpu"]),
}


def ran(python, folder, name, hyperparameters, **channels):
    variables = {f"SM_CHANNEL_{channel.upper()}": path for channel, path in channels.items()}
    variables |= {
        "SAGEMAKER_BASE_DIR": folder / name,
        "SM_CHANNEL_JOB": folder,
        "SM_CHANNEL_TRAIN": folder / "logs.csv",
    }
    environment = os.environ | variables | {"SM_HPS": json.dumps(hyperparameters), "PYTHONPATH": ""}
    done = subprocess.run([python, ROOT / "training_src/train.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2500:]
    assert "could not be captured" not in done.stderr
    return done, folder / name / "model"


@pytest.mark.parametrize("kind", KINDS)
def test_a_trial_and_its_closing_job_run(tmp_path, kind):
    write, overrides = KINDS[kind]
    if kind == "ppo":
        pytest.importorskip("ray")
    job = load_job(file := write(tmp_path), overrides)
    job = load_job(file, [*BRIEF, "tune.candidates=8", *overrides]) if not job.simulator else job
    file.write_text(tomlkit.dumps(job.document()))
    packages, startup = ([RAY_REQUIREMENT], PATHS) if kind == "ppo" else ([], PATHS + PRETENDING)
    python = with_only(tmp_path / "image", ON_THE_IMAGE + packages, startup)

    done, model = ran(python, tmp_path, "trial", {"improve": not job.simulator})
    assert metric_lines(done.stdout) and ("GPU" in done.stderr or "NVIDIA" in done.stderr) != (kind == "ppo")
    (tmp_path / "winner").mkdir()
    with tarfile.open(tmp_path / "winner/model.tar.gz", "w:gz") as archive:
        archive.add(model, ".")
    _, model = ran(python, tmp_path, "closing", {"search_minutes": 20}, candidate=tmp_path / "winner")
    result = result_in(model)
    assert result["policy_sha256"] and Policy(model).info.actions
    assert job.simulator or any(candidate["from_tuner"] for candidate in result["candidates"])


@pytest.mark.skipif(not PRETENDING, reason="there is a real card")
@pytest.mark.parametrize(
    "fault",
    [
        "card + torch.ones(3)",
        "card.numpy()",
        "torch.randn(3, device='cuda', generator=torch.Generator())",
        "[step() for step in [Captured(lambda: card.sum().item(), card.device)] * 4]",
    ],
)
def test_the_pretend_gpu_refuses_what_cuda_would(fault):
    code = f"{PRETENDING}from pretend_gpu import *; card = torch.ones(3).to('cuda'); (card * 2).cpu().numpy()\n{fault}"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests", capture_output=True, text=True)
    assert "line 3" in done.stderr and "CUDA would refuse this" in done.stderr
