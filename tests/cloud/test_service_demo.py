"""The service as a newcomer meets it: its demo, and then the guide's steps for local mode, as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from service import free_address, running, wait_for
from support import ROOT, result_in, wakeline
from wakeline import Policy
from wakeline.cloud.local.demo import write_demo_job
from wakeline.simulators.plants.mechanical import SwingUp

pytestmark = pytest.mark.slow
BEST_PD = -490  # Over a grid of its two gains.


def test_the_demo_serves_a_trials_policy_that_no_pd_can_match(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "wakeline", "demo", "--service", "--out", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result, score = result_in(tmp_path), SwingUp().policy_return(Policy(tmp_path).act)
    assert result["verdict"] == "better" and score > BEST_PD / 2 and f"{score:.0f}, against" in done.stdout
    assert any(own["from_tuner"] and own["refined_from"] is not None for own in result["candidates"])
    assert 'id="trials"' in (tmp_path / "report.html").read_text()
    trials = [result_in(folder) for folder in tmp_path.glob("jobs/*-001/model")]
    assert sorted(own["warm_started"] for own in trials) == [False, True]
    assert all((folder / "code/serve.sh").exists() for folder in tmp_path.glob("jobs/*-compare/model"))


@pytest.mark.parametrize("arguments", [[], ["--service"]])
def test_a_demo_leaves_a_users_files_alone(tmp_path, arguments):
    (tmp_path / "logs.csv").write_text("my only copy")
    done = wakeline("demo", *arguments, "--out", tmp_path)
    assert done.returncode == 2 and "would overwrite" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my only copy"]


def test_the_guides_steps_for_local_mode_work_with_every_event_file(tmp_path):
    guide = (ROOT / "docs/local-mode.md").read_text()
    server, *steps = (
        shlex.split(line, comments=True)
        for block in re.findall("```sh\n(.*?)```", guide, re.S)[:2]
        for line in block.splitlines()
    )
    named = {Path(word).name for step in steps for word in step if word.startswith("events/")}
    assert named == {path.name for path in (ROOT / "events").iterdir()} - {"local-env.json"}
    write_demo_job(tmp_path / "runs/service")
    for name in ("events", "examples", "functions"):
        (tmp_path / name).symlink_to(ROOT / name)
    environment = os.environ | {"WAKELINE_LOCAL_ENDPOINT": f"http://{free_address()}", "MAX_TUNING_JOBS": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    replies = []
    with running(server, tmp_path / "server.log", cwd=tmp_path, env=environment):
        wait_for(lambda: "Ready at" in (tmp_path / "server.log").read_text(), 60)
        for step in steps:
            done = subprocess.run(step, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, (step, done.stdout, done.stderr)
            replies += [json.loads(done.stdout.splitlines()[-1])] if step[0] == "python" else []
    assert [reply["statusCode"] for reply in replies] == [200] * len(replies)
    assert ": Failed" not in (tmp_path / "server.log").read_text()
    assert any("actions" in json.loads(reply["body"]) for reply in replies)
