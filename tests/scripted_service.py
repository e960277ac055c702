"""The three functions and the commands, against `wakeline local` with scripted trials."""

import json
import runpy
import shutil
import sys

import botocore.client
from botocore.exceptions import ClientError
from typer.testing import CliRunner

from service import comparison_ended, scheduled, tuning_ended
from stack import allows, permissions_for
from support import ROOT
from wakeline.cli import app
from wakeline_core.aws.api_limits import violations

REQUEST = {"inputs": [[490, 500]]}


class Service:
    """Every AWS call that a function makes is checked against its role and against the service's model."""

    def __init__(self, stand_in, folder, monkeypatch):
        self.local, self.folder, self.faults, self.runs = stand_in, folder, {}, 0
        self._handlers = {
            name: runpy.run_path(str(ROOT / f"functions/{name}/app.py"))["lambda_handler"]
            for name in ("launch", "promote", "serve")
        }
        self._function, call = None, botocore.client.BaseClient._make_api_call
        for name, value in stand_in.settings.items():
            monkeypatch.setenv(name, value)

        def checked(client, operation, request):
            if self._function and operation != "ListBuckets":  # Only local mode asks that.
                for action, resource in permissions_for(client.meta.service_model.service_name, operation, request):
                    assert allows(self._function, action, resource), f"{self._function} may not {action} on {resource}"
                if operation == "CreateModelPackage":
                    assert not list(
                        violations(request, client.meta.service_model.operation_model(operation).input_shape)
                    )
                if (fault := self.faults.get(operation)) and fault != "lost reply":
                    raise ClientError(
                        {
                            "Error": {"Code": fault, "Message": "The limit is 1."},
                            "ResponseMetadata": {"HTTPStatusCode": 400},
                        },
                        operation,
                    )
                if fault:
                    call(client, operation, request)
                    raise ClientError(
                        {"Error": {"Code": "InternalFailure"}, "ResponseMetadata": {"HTTPStatusCode": 500}}, operation
                    )
            return call(client, operation, request)

        monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", checked)
        self.script()

    def call(self, name, event):
        self._function = f"{name.capitalize()}Function"
        try:
            reply = self._handlers[name](event, None)
        finally:
            self._function = None
        return json.loads(reply["body"]) | {"status": reply["statusCode"]} if "body" in reply else reply

    def script(self, **faults):
        (self.folder / "script.json").write_text(json.dumps(faults))

    def start(self, **faults):
        self.script(**faults)
        self.runs += 1
        self.local.put(f"logs/{self.runs}", b"new")
        reply = self.call("launch", scheduled(str(self.runs)))
        assert reply["status"] == 200 and "Skipped" not in reply, reply
        self.name = reply["TuningJobName"]
        return self.name

    def compare(self, name):
        self.local.finished(name)
        assert self.call("promote", tuning_ended(name)) == {name: "comparing"}
        self.local.compared(name)
        return name

    def cycle(self, **faults):
        name = self.compare(self.start(**faults))
        return self.call("promote", comparison_ended(name))[name]

    def serving(self):
        return self.call("serve", REQUEST).get("policy_version")


def command(*arguments, catch=False):
    done = CliRunner().invoke(app, [*map(str, arguments), "--local"], catch_exceptions=catch)
    return done.stdout


def scripted_python(folder, trained):
    for name in ("policy.onnx", "result.json"):
        shutil.copy(trained / "out" / name, folder)
    (folder / "script.json").write_text("{}")
    python = folder / "python"
    python.write_text(
        f'#!/bin/sh\n[ "$1" = -c ] || exec "{sys.executable}" -S "{ROOT}/tests/scripted_trial.py" "{folder}"\n'
    )
    python.chmod(0o755)
    return python
