"""Keeps the contract of a SageMaker inference container: /ping and /invocations, and an end on SIGTERM."""

import json
import os
import signal
import sys

import gevent  # This and werkzeug come with the training toolkit.
from gevent.pywsgi import WSGIServer
from werkzeug import Request, Response
from werkzeug.exceptions import MethodNotAllowed, NotFound

from wakeline_core.errors import Refusal
from wakeline_core.hosting.invocations import UnknownContentType, model_fn, transform_fn
from wakeline_core.hosting.model_code import JSON
from wakeline_core.serving import TooLarge

LARGEST_BODY_BYTES = 100 * 2**20  # The most that a batch transform sends at once.


def serve(model_dir: str) -> None:
    model = model_fn(model_dir)  # Before the port opens, so that a ping means that the policy runs.

    @Request.application
    def application(request: Request) -> Response:
        if request.path == "/ping":
            return Response()
        if request.path != "/invocations":
            raise NotFound
        if request.method != "POST":
            raise MethodNotAllowed(["POST"])
        request.max_content_length = LARGEST_BODY_BYTES
        try:
            reply, kind = transform_fn(model, request.get_data(), request.content_type, request.headers.get("Accept"))
        except Refusal as refusal:
            status = {TooLarge: 413, UnknownContentType: 415}.get(type(refusal), 400)
            return Response(json.dumps({"message": str(refusal)}), status, content_type=JSON)
        return Response(reply, content_type=kind)

    address = os.environ.get("WAKELINE_BIND_TO_HOST", "0.0.0.0"), int(os.environ.get("SAGEMAKER_BIND_TO_PORT", 8080))
    server = WSGIServer(address, application, log=None)
    gevent.signal_handler(signal.SIGTERM, server.stop)
    server.serve_forever()


if __name__ == "__main__":
    serve(sys.argv[1])
