"""Holds the HTTP side: jobs go to the local service, invocations to the functions, and everything else to moto."""

import json
import logging
import re
from collections.abc import Iterable
from datetime import datetime
from io import BytesIO
from typing import Any

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response

from wakeline.cloud.local.functions import NAMES, Functions
from wakeline.cloud.local.service import ApiError, TuningService

TOPIC = "arn:aws:sns:local:123456789012:wakeline-local"  # Its messages are shown in the terminal.
_INVOCATION = re.compile(f"/2015-03-31/functions/({'|'.join(NAMES)})/invocations")
_JSON = "application/x-amz-json-1.1"

log = logging.getLogger(__name__)


class Router:
    def __init__(self, service: TuningService, functions: Functions) -> None:
        self._operations, self._functions = service.operations(), functions
        self._moto = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self._answer(Request(environ))(environ, start_response)

    def _answer(self, request: Request) -> Response:
        if request.origin:  # Any web page can reach loopback through its visitor's browser.
            return Response("Browsers may not call this server.\n", 403)
        if invocation := _INVOCATION.fullmatch(request.path):
            return self._invoked(invocation[1], request)
        target = request.headers.get("X-Amz-Target", "").removeprefix("SageMaker.")
        if operation := self._operations.get(target):
            try:
                reply, status = operation(request.get_json(force=True)), 200
            except ApiError as error:
                reply, status = {"__type": error.code, "Message": str(error)}, 400
            return Response(json.dumps(reply, default=datetime.timestamp), status, content_type=_JSON)
        # A container calls by another name, whose first label moto might take for a bucket.
        environ = request.environ | {"HTTP_HOST": f"localhost:{request.environ['SERVER_PORT']}"}
        if request.path == "/" and request.method == "POST":
            environ["wsgi.input"] = BytesIO(request.get_data())
            if request.form.get("TopicArn") == TOPIC:
                for line in request.form["Message"].splitlines():
                    log.info("| %s", line)
                return Response("<PublishResponse><PublishResult/></PublishResponse>", content_type="text/xml")
        response = Response.from_app(self._moto, environ)
        if target == "UpdateModelPackage" and response.status_code == 200:
            self._functions.approval_changed(request.get_json(force=True)["ModelPackageArn"].split("/")[1])
        return response

    def _invoked(self, name: str, request: Request) -> Response:
        event = request.get_json(force=True) if request.get_data() else {}
        if request.headers.get("X-Amz-Invocation-Type") == "Event":
            self._functions.send(name, event)
            return Response(status=202)
        try:
            return Response(json.dumps(self._functions.invoke(name, event)))
        except Exception as error:  # As Lambda reports it.
            failure = {"errorType": type(error).__name__, "errorMessage": str(error)}
            return Response(json.dumps(failure), headers={"X-Amz-Function-Error": "Unhandled"})
