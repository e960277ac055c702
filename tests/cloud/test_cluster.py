"""Hosts on one machine, each with a loopback address of its own, started through the real entry point."""

import contextlib
import json
import os
import re
import subprocess
import sys
import uuid

import psutil
import pytest

from service import free_address, running, wait_for
from support import (
    CORRIDOR_JOB,
    ROOT,
    RUN_QUICKLY,
    TANK_SIMULATOR,
    metric_lines,
    refusal,
    result_in,
    tank_job,
    wakeline,
)
from wakeline import Policy, load_job, tune
from wakeline.cloud.hosts.node import Node
from wakeline_core.metrics import PPO_METRICS, metric_definitions

HOSTS = ["127.0.0.11", "127.0.0.12", "127.0.0.13"]
PPO_JOB = CORRIDOR_JOB.replace('"dqn"', '"ppo"').replace("steps_per_round = 100", "steps_per_round = 400")
BOUND_SECONDS = 200


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.processes = folder, stack, {}
        self.port, self._mark = int(free_address().split(":")[1]), uuid.uuid4().hex

    def start(self, hosts, job=PPO_JOB, cluster="", only=None, tokens=(), **variables):
        (self.folder / "job.toml").write_text(f"{job}\n[cluster]\nport = {self.port}\n{cluster}")
        for index, host in reversed(list(enumerate(hosts))):  # The head comes last.
            if only is None or index in only:
                environment = (
                    os.environ
                    | variables
                    | {
                        "SM_HOSTS": json.dumps(hosts),
                        "SM_CURRENT_HOST": host,
                        "SM_NUM_CPUS": "1",
                        "SM_CHANNEL_JOB": str(self.folder),
                        "SAGEMAKER_BASE_DIR": str(self.folder / str(index)),
                        "RAY_AUTH_TOKEN": tokens[index] if tokens else "shared",
                        "TEST_MARK": self._mark,
                    }
                )
                command = [sys.executable, ROOT / "training_src/train.py"]
                self.processes[index] = self._stack.enter_context(
                    running(command, self.folder / f"{index}.log", env=environment)
                )

    def log(self, index):
        return (self.folder / f"{index}.log").read_text()

    def lines(self):
        return metric_lines(self.log(0).rpartition("\n")[0])

    def failure(self, index):
        return (self.folder / f"{index}/output/failure").read_text()

    def statuses(self):
        """Once every host has ended, and has left nothing behind."""
        statuses = [self.processes[index].wait(BOUND_SECONDS) for index in sorted(self.processes)]
        wait_for(lambda: not self._survivors(), 30)
        return statuses

    def _survivors(self):
        marked = (
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARK") == self._mark
        )
        return [
            *marked,
            *(p for p in psutil.process_iter(["cmdline"]) if f":{self.port}" in " ".join(p.info["cmdline"] or ())),
        ]


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


@pytest.mark.slow
def test_three_hosts_train_ppo_with_rollouts_from_each_and_leave_nothing(cluster):
    cluster.start(HOSTS)
    assert cluster.statuses() == [0, 0, 0], [cluster.log(index) for index in range(3)]
    assert [line["rollout_hosts"] for line in cluster.lines()] == [3, 3, 3] and "3 hosts, 3 CPUs" in cluster.log(0)
    assert all(len(re.findall(metric["Regex"], cluster.log(0))) == 3 for metric in metric_definitions(PPO_METRICS))
    assert Policy(cluster.folder / "0/model").act([[1, 0, 0], [0, 1, 0], [0, 0, 1]]).tolist() == [[1]] * 3


@pytest.mark.slow
def test_a_missing_host_and_one_with_a_wrong_token_are_named(cluster):
    cluster.start([*HOSTS, "127.0.0.14"], cluster="join_seconds = 4", only=(0, 1, 2), tokens=("a", "a", "b"))
    assert cluster.statuses() == [1, 1, 1]
    assert '"127.0.0.13", "127.0.0.14" did not call; 1 called with a wrong token' in cluster.failure(0)
    assert "failed on the head" in cluster.failure(1) and "refused this host's token" in cluster.failure(2)


def test_a_host_gives_up_on_a_head_that_never_comes_and_needs_a_token(cluster):
    cluster.start(HOSTS, cluster="head_seconds = 1", only=(1, 2), tokens=("a", "a", ""))
    assert cluster.statuses() == [1, 2]
    assert "did not answer" in cluster.failure(1) and "need a shared token" in cluster.failure(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "words"),
    [
        (PPO_JOB + "workers = 9", "workers is 9, but there are 2 CPUs"),
        (
            PPO_JOB.replace("[train]", "arguments = { fault = 'raises', after = 700 }\ncopies = 2\n[train]").replace(
                "rounds = 3", "rounds = 99"
            ),
            "licence",
        ),
    ],
    ids=["oversized", "failed"],
)
def test_a_failure_on_the_head_fails_every_host_with_its_cause(cluster, job, words):
    cluster.start(HOSTS[:2], job)
    assert cluster.statuses() == [2, 1] and words in cluster.failure(0) and words in cluster.failure(1)
    assert "Traceback" not in cluster.log(0)


@pytest.mark.parametrize(
    ("victim", "words"), [(0, "vanished"), pytest.param(1, "worker was lost", marks=pytest.mark.slow)]
)
def test_killing_a_host_ends_the_other_and_the_job_resumes(cluster, victim, words):
    cluster.start(HOSTS[:2], PPO_JOB.replace("rounds = 3", "rounds = 9999"))
    wait_for(cluster.lines)
    cluster.processes[victim].kill()
    assert cluster.statuses()[1 - victim] == 1 and words in cluster.failure(1 - victim)
    last = cluster.lines()[-1]
    cluster.start(HOSTS[:1], PPO_JOB.replace("rounds = 3", f"rounds = {last['training_iteration'] + 2}"))
    assert cluster.statuses()[0] == 0
    for counter in ("training_iteration", "timesteps_total", "episodes_total", "num_grad_updates_lifetime"):
        assert cluster.lines()[0][counter] > last[counter]


@pytest.mark.slow
def test_hosts_share_an_offline_search(cluster):
    job = tank_job(cluster.folder / "logs", RUN_QUICKLY.replace("threads = 1", "") + "[tune]\ncandidates = 4")
    cluster.start(HOSTS[:2], job.read_text(), SM_CHANNEL_TRAIN=str(cluster.folder / "logs/logs.csv"))
    assert cluster.statuses() == [0, 0], cluster.log(0)
    result = result_in(cluster.folder / "0/model")
    assert len(result["candidates"]) == 4 and f'"estimated_return": {result["estimated_return"]}' in cluster.log(0)


@pytest.mark.slow
def test_tuning_on_ray_survives_a_lost_worker_and_gives_this_machines_result(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "shared")
    job = tank_job(tmp_path, RUN_QUICKLY.replace("threads = 1", "threads = 2") + "[tune]\ncandidates = 8")
    address, longer = free_address().replace("127.0.0.1", HOSTS[0]), "train.updates_per_iteration=400"
    common = ("--num-cpus=1", "--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
    with contextlib.ExitStack() as stack:
        head = Node(
            "--head",
            "--include-dashboard=false",
            f"--node-ip-address={HOSTS[0]}",
            f"--port={address.split(':')[1]}",
            *common,
        )
        stack.callback(head.stop)
        wait_for(lambda: head.started)
        with contextlib.ExitStack() as doomed:
            doomed.callback((worker := Node(f"--address={address}", f"--node-ip-address={HOSTS[1]}", *common)).stop)
            wait_for(lambda: worker.started)
            command = [
                sys.executable,
                "-m",
                "wakeline",
                "tune",
                job,
                "--out",
                tmp_path,
                "--ray",
                address,
                "--set",
                longer,
            ]
            process = stack.enter_context(running(command, tmp_path / "log"))
            wait_for(
                lambda: (tmp_path / "log").read_text().count("estimated returns") >= 2 or process.poll() is not None
            )
            for doomed_process in psutil.Process(worker.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    doomed_process.kill()
        assert process.wait(BOUND_SECONDS) == 0, (tmp_path / "log").read_text()
    assert "on 2 CPUs" in (tmp_path / "log").read_text()
    assert result_in(tmp_path)["policy_sha256"] == tune(load_job(job, [longer]), tmp_path / "here").policy_sha256


@pytest.mark.slow
def test_continuous_ppo_starts_from_a_clone_of_the_logs_and_improves(tmp_path):
    simulator = TANK_SIMULATOR + "[online]\nrounds = 8\nsteps_per_round = 1000\nworkers = 1"
    done = wakeline(
        "train",
        tank_job(tmp_path, RUN_QUICKLY + simulator),
        "--out",
        tmp_path,
        "--set=train.algorithm=ppo",
        "--set=train.discount=0.8",
    )
    assert done.returncode == 0, done.stderr
    assert result_in(tmp_path)["verdict"] == "better" and result_in(tmp_path)["measured"]["mean_return"] > -60


@pytest.mark.slow
def test_a_task_that_always_fails_on_ray_ends_the_search_with_its_cause(tmp_path):
    script = (
        "import ray, sys; from wakeline.search import ray_pool; from wakeline.cli import main\n"
        "import types; ray_pool.pickle = types.SimpleNamespace(dumps=lambda task: b'?')\n"
        "ray.init('local', num_cpus=1, include_dashboard=False); main()"
    )
    job = tank_job(tmp_path, RUN_QUICKLY + "[tune]\ncandidates = 1")
    environment = os.environ | {"RAY_AUTH_TOKEN": "shared", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [sys.executable, "-c", script, "tune", job, "--out", tmp_path, "--ray", "auto"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=BOUND_SECONDS)
    assert done.returncode == 1, done.stderr
    assert re.search("keeps failing.*UnpicklingError", done.stderr) and not (tmp_path / "policy.onnx").exists()


def test_a_wrong_address_is_refused_at_once(tmp_path):
    job = load_job(tank_job(tmp_path))
    assert "No Ray cluster answers" in refusal(tune, job, tmp_path, ray=free_address())
    assert "HOST:PORT" in refusal(tune, job, tmp_path, ray="ray://head")
