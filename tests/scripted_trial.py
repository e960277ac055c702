"""Stands in for a trial's Python, so that a hundred trials and their faults take seconds.

Its argument is a folder with a policy.onnx, its result.json, and a script.json that says what goes wrong.
"""

import json
import os
import signal
import sys
import time

source, base, name = sys.argv[1], os.environ["SAGEMAKER_BASE_DIR"], os.environ["TRAINING_JOB_NAME"]


def read(*path):
    with open(os.path.join(*path), "rb") as file:
        return file.read()


def write(file, content):
    with open(os.path.join(base, file), "wb") as out:
        out.write(content)


script, part = json.loads(read(source, "script.json")), name.rpartition("-")[2]
given = json.loads(read(base, "input/config/hyperparameters.json"))
fault = script.get(part, script.get("all"))
while fault == "slow" and os.path.exists(os.path.join(source, "hold")):
    time.sleep(0.05)
if fault == "killed":
    write("checkpoints/checkpoint.npz", b"PK\3\4")
    os.kill(os.getpid(), signal.SIGKILL)
if fault == "failed":
    write("output/failure", b"The logs have no column level.")
    sys.exit(1)

result = json.loads(read(source, "result.json")) | {"verdict": script.get("verdict", "better")}
if script.get("law"):
    result["findings"] = [{"severity": "info", "message": "The law is far ahead.", "kind": "law_far_ahead"}]
if script.get("plant"):
    write("model/plant.npz", b"model")
if "serving_version" in given:
    result["versus_serving"] = {
        "version": given["serving_version"],
        "verdict": script.get("versus", "better"),
        "reason": "",
    }
write("model/policy.onnx", read(source, "policy.onnx")[: -100 if fault == "corrupt" else None])
write("model/result.json", json.dumps(result).encode())
write("model/report.html", name.encode())
print(json.dumps({"estimated_return": -abs(int(part) - script.get("best", 1)) if part.isdigit() else 0}))
