"""Runs and trials in a real MLflow server, on loopback."""

import sys

import pytest
import requests

from service import free_address, running, wait_for, wakeline_local
from support import RUN_QUICKLY, metric_lines, result_in, tank_job, wakeline


def answers(url):
    try:
        return requests.get(f"{url}/health", timeout=2).ok
    except requests.RequestException:
        return False


@pytest.mark.slow
def test_training_and_a_tuners_jobs_are_logged(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    host, port = (address := free_address()).split(":")
    stores = ["--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db", "--artifacts-destination", tmp_path / "files"]
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", port, "--workers", "1", *stores]
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    job = tank_job(tmp_path, RUN_QUICKLY + "[tune]\ncandidates = 2")
    with running(command, tmp_path / "mlflow.log", cwd=tmp_path):
        wait_for(lambda: answers(f"http://{address}"), 120)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        done = wakeline("train", job, "--out", tmp_path / "first", fresh=True)
        assert "MLflow" not in done.stderr
        client = mlflow.MlflowClient(f"http://{address}")
        experiment = client.get_experiment_by_name("wakeline").experiment_id
        (run,) = client.search_runs([experiment])
        assert (run.info.run_name, run.info.status, run.data.params["batch_size"]) == ("first", "FINISHED", "64")
        history = client.get_metric_history(run.info.run_id, "td_mse")
        assert [(own.step, own.value) for own in history] == [
            (line["training_iteration"], pytest.approx(line["td_mse"], rel=1e-4)) for line in metric_lines(done.stdout)
        ]
        assert run.data.tags["wakeline.verdict"] == result_in(tmp_path / "first")["verdict"]
        (stored,) = (tmp_path / "files").rglob("policy.onnx")
        assert stored.read_bytes() == (tmp_path / "first/policy.onnx").read_bytes()

        monkeypatch.setenv("MAX_TUNING_JOBS", "1")
        with wakeline_local(tmp_path, job, sys.executable, events=True) as stand_in:
            monkeypatch.setenv("WAKELINE_LOCAL_ENDPOINT", stand_in.endpoint)
            name = wakeline("submit", job, "--local", fresh=True).stdout.split()[-1]
            wait_for(stand_in.versions)
        runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    parent = runs[f"{name}-compare"].info.run_id
    children = {name for name, run in runs.items() if run.data.tags.get("mlflow.parentRunId") == parent}
    assert {f"{name}-001", "0 cql", "1 bc"} <= children
    assert {run.info.status for run in runs.values()} == {"FINISHED"}


@pytest.mark.slow
def test_a_server_that_is_down_costs_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@{free_address()}")
    done = wakeline("train", tank_job(tmp_path, RUN_QUICKLY), "--out", tmp_path / "out", fresh=True)
    assert done.returncode == 0 and done.stderr.count("Warning: MLflow") == 1 and "secret" not in done.stderr
