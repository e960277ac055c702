"""Stands in for Lambda and EventBridge: runs the stack's handlers, and sends them the events that AWS would."""

import logging
import queue
import runpy
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from wakeline.cloud.local.service import TuningService
from wakeline_core.aws.bundle import handler_file

NAMES = ("launch", "promote", "serve")
LOOK_SECONDS, SWEEP_SECONDS = 0.5, 60  # Between two looks for jobs that have ended; and for the stack's hourly rules.

log = logging.getLogger(__name__)


class Functions:
    def __init__(self, service: TuningService, has_rules: bool) -> None:
        self._service, self._has_rules = service, has_rules
        self._handlers: dict[str, Callable[[object, object], Any]] = {}
        self._locks = {name: threading.Lock() for name in NAMES}  # An instance of a function takes one event at a time.
        self._waiting: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self._closing, self._thread = threading.Event(), threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def invoke(self, name: str, event: object) -> Any:
        with self._locks[name]:
            if name not in self._handlers:
                self._handlers[name] = runpy.run_path(str(handler_file(name)))["lambda_handler"]
            return self._handlers[name](event, None)

    def send(self, name: str, event: object) -> None:
        self._waiting.put((name, event))

    def approval_changed(self, group: str) -> None:
        if self._has_rules:
            self._try("promote", {"detail": {"ModelPackageGroupName": group}})

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _deliver(self) -> None:
        told, swept = set[tuple[str, str]](), time.monotonic()
        while not self._closing.is_set():
            with suppress(queue.Empty):
                self._try(*self._waiting.get(timeout=LOOK_SECONDS))
            if not self._has_rules:
                continue
            for key, name in sorted(self._service.ended() - told):
                told.add((key, name))
                self.send("promote", {"detail": {key: name}})
            if time.monotonic() - swept > SWEEP_SECONDS:
                swept = time.monotonic()
                self.send("promote", {})
                self.send("launch", {"due": True})

    def _try(self, name: str, event: object) -> None:
        try:
            self.invoke(name, event)
        except Exception as error:  # The sweep tries again, as it does on AWS.
            log.warning("The %s function failed: %r", name, error)
