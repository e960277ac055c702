"""A registered version as an endpoint or a batch transform, started as the image's entry script starts it."""

import json
import os
import shutil

import numpy as np
import pytest
import requests

from environments import with_only
from service import free_address, running, wait_for
from wakeline import Policy
from wakeline_core.hosting.model_code import write_model_code

STATES = [[490, 500], [510.5, 500]]


def is_up(url):
    try:
        return requests.get(f"{url}/ping", timeout=2).status_code == 200
    except requests.ConnectionError:
        return False


def test_the_registered_container_keeps_the_contract(service, tmp_path):
    service.cycle()
    arn = service.local.sagemaker.list_model_packages(ModelPackageGroupName="wakeline-local")["ModelPackageSummaryList"]
    package = service.local.sagemaker.describe_model_package(ModelPackageName=arn[0]["ModelPackageArn"])
    (container,) = package["InferenceSpecification"]["Containers"]
    (model := tmp_path / "model").mkdir()
    shutil.copy(service.folder / "policy.onnx", model)
    write_model_code(model)
    python = with_only(tmp_path / "image", ["onnxruntime", "pydantic", "gevent", "werkzeug"])
    host, port = free_address().split(":")
    environment = {name: value.replace("/opt/ml", str(tmp_path)) for name, value in container["Environment"].items()}
    environment |= {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    environment |= {"SAGEMAKER_BIND_TO_PORT": port, "WAKELINE_BIND_TO_HOST": host}
    url, actions = f"http://{host}:{port}", Policy(model).act(STATES)

    def post(body, kind):
        return requests.post(f"{url}/invocations", body, headers={"Content-Type": kind}, timeout=10)

    with running(["bash", "-c", 'eval "$@"', "entry", "serve"], tmp_path / "serve.log", env=environment) as process:
        wait_for(lambda: process.poll() is not None or is_up(url), 60)
        assert process.poll() is None, (tmp_path / "serve.log").read_text()
        assert post(json.dumps({"inputs": STATES}), "application/json").json()["actions"] == [
            {"pump": value} for (value,) in actions.tolist()
        ]
        lines = post("".join(json.dumps({"inputs": [row]}) + "\n" for row in STATES), "application/jsonlines").text
        answers = [json.loads(line)["action_recommendation_mean"][0] for line in lines.splitlines()]
        np.testing.assert_allclose(answers, actions, atol=1e-5)
        header, *rows = post(
            "\ufefflevel,target\r\n490,500\r\n510.5,500".encode(), "text/csv; charset=utf-8"
        ).text.split()
        assert header == "pump" and list(map(float, rows)) == pytest.approx(actions[:, 0], abs=1e-5)

        swapped = post("target,level\n500,490\n", "text/csv")
        assert swapped.status_code == 400 and "in this order" in swapped.text
        assert [post("{", kind).status_code for kind in ("application/json", "image/png")] == [400, 415]
        process.terminate()
        assert process.wait(10) == 0
