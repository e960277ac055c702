import os
from pathlib import Path

import pytest
from hypothesis import settings

from support import RUN_QUICKLY, tank_job, wakeline

# Before any SDK is imported: nothing may reach AWS, an instance's metadata or a telemetry host.
for name in [
    name for name in os.environ if name.startswith(("AWS_", "SM_", "RAY_", "SAGEMAKER_", "WAKELINE_", "MLFLOW_"))
]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    SAM_CLI_TELEMETRY="0",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    SAGEMAKER_USER_CONFIG_OVERRIDE=str(Path(__file__).with_name("sagemaker-config.yaml")),
)

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def charts_only_where_they_are_read(request, monkeypatch):
    """Saving a chart is a third of a quick training. Commands, and the tests of reports, still do it."""
    if "report" not in request.node.nodeid:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="session")
def moto_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(moto_endpoint, monkeypatch):
    """A client for an empty moto server, which the code under test also talks to."""
    import boto3
    import requests

    requests.post(f"{moto_endpoint}/moto-api/reset", timeout=30)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint)
    client = boto3.client("s3")
    client.create_bucket(Bucket="plant")
    return client


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with a job, its logs, and in `out` a policy that has learned the tank."""
    folder = tmp_path_factory.mktemp("trained")
    longer = [
        "--set=train.training_iterations=4",
        "--set=train.updates_per_iteration=200",
        "--set=judge.model_updates=1000",
    ]
    done = wakeline("train", tank_job(folder, extra=RUN_QUICKLY), "--out", folder / "out", *longer)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="session")
def loop_run(tmp_path_factory):
    """The folder of a run that has retuned the oven's PI. Its tests share the xdist group "loop"."""
    from loop_support import BRIEFLY, LIMITED, loop_job
    from wakeline import load_job, tune

    job = loop_job(tmp_path_factory.mktemp("loop"))
    tune(load_job(job, [*BRIEFLY, LIMITED]), job.parent / "out")
    return job.parent / "out"
