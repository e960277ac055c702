"""The serving function's latency inside its handler, beside onnxruntime alone; its cold import; its bundle's size.

It needs `make build`, or --built, for the last two. moto stands in for the registry.
"""

import argparse
import contextlib
import io
import json
import os
import runpy
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import boto3
import numpy as np
from moto import mock_aws

from ground_truth import Log
from wakeline import load_job, train
from wakeline_core.aws.artifact import fetch_artifact
from wakeline_core.aws.deployment import Deployment
from wakeline_core.policy import OnnxPolicy

ROOT = Path(__file__).parents[1]
REQUESTS = 20_000
LAYERS = {"Launch": ("Core", "Sdk", "TrainingSource"), "Promote": ("Core", "Runtime"), "Serve": ("Core", "Runtime")}
SETTINGS = {"SAGEMAKER_TRAINING_BUCKET": "plant", "MODEL_PACKAGE_GROUP": "plant", "AWS_DEFAULT_REGION": "us-east-1"}
SETTINGS |= {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_EC2_METADATA_DISABLED": "true"}


def approve_a_policy(folder: Path) -> bytes:
    """Of the default size. How well it is trained makes no difference here."""
    job = load_job(
        Log("cart-pole", 0.3, 0.4, 30).write(folder), ["train.training_iterations=1", "judge.model_updates=20"]
    )
    train(job, folder)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name in ("policy.onnx", "result.json"):
            archive.add(folder / name, name)
    s3, deployment = boto3.client("s3"), Deployment.from_environment(os.environ)
    s3.create_bucket(Bucket="plant")
    s3.put_object(Bucket="plant", Key="model.tar.gz", Body=content.getvalue())
    deployment.sagemaker.create_model_package_group(ModelPackageGroupName="plant")
    deployment.registry.register("run", fetch_artifact(s3, "s3://plant/model.tar.gz"), "image", "Approved", "")
    return (folder / "policy.onnx").read_bytes()


def milliseconds(call: Callable[[], object]) -> str:
    call()
    times = []
    for _ in range(REQUESTS):
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    return " | ".join(f"{figure:.3f}" for figure in np.quantile(times, [0.5, 0.99, 1]))


def bundles(built: Path) -> None:
    print("\n| Function | MB, with its layers | Seconds to import, with no bytecode |\n" + "|---" * 3 + "|")
    for function, layers in LAYERS.items():
        folders = [built / f"{function}Function", *(built / f"{layer}Layer/python" for layer in layers)]
        size = sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())
        # Including what the first call imports.
        modules = {"Launch": "app, wakeline_core.aws.tuner", "Serve": "app, onnxruntime"}.get(function, "app")
        environment, times = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}, []
        for _ in range(3):
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, "-S", "-B", "-c", f"import {modules}"],
                env=environment,
                check=True,
                capture_output=True,
            )
            times.append(time.perf_counter() - started)
        print(f"| {function.lower()} | {size / 1e6:.0f} | {statistics.median(times):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, default=ROOT / ".aws-sam/build", help="Built for this Python's version.")
    built = parser.parse_args().built
    os.environ.update(SETTINGS)
    state = [[0.1, 0, 0.02, 0, 0.5]]
    event = {"requestContext": {}, "body": json.dumps({"inputs": state})}
    with mock_aws(), tempfile.TemporaryDirectory() as folder:
        model = OnnxPolicy(approve_a_policy(Path(folder)), "policy")
        handler = runpy.run_path(str(ROOT / "functions/serve/app.py"))["lambda_handler"]
        with Path(folder, "decisions").open("w") as log, contextlib.redirect_stdout(log):
            assert handler(event, None)["statusCode"] == 200
            whole = milliseconds(lambda: handler(event, None))
        alone = milliseconds(lambda: model.run(np.array(state, np.float32), model.outputs))
    print("| Milliseconds | Median | 99th percentile | Longest |\n" + "|---" * 4 + "|")
    print(f"| The handler | {whole} |\n| onnxruntime alone | {alone} |")
    if built.exists():
        bundles(built)


if __name__ == "__main__":
    main()
