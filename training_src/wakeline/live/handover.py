"""Decides whether this instance may write: by the operator's switch, the heartbeat, and locks on this machine."""

import getpass
import hashlib
import secrets
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wakeline.live.link import Reading
from wakeline_core.errors import Refusal, quoted

HEARTBEATS = 30_000  # It fits a 16-bit integer.
WATCHED_STEPS = 3  # Without a fault, before it may take over.


class Handover:
    def __init__(self, enable: str, heartbeat: str) -> None:
        self.enable, self.heartbeat = enable, heartbeat
        self._armed, self._healthy_steps = False, 0
        self._beat = secrets.randbelow(HEARTBEATS // 3)  # So that two instances which start together differ.
        self._known: deque[object] = deque(maxlen=20)  # A gateway may show a write some steps late.

    def require_fit(self, readings: Mapping[str, Reading]) -> None:
        enable, heartbeat = readings[self.enable], readings[self.heartbeat]
        if enable.value is not None and enable.dtype is None:
            raise Refusal(f"--enable {quoted(self.enable)} has the type {enable.kind}. Name a Boolean tag.")
        if heartbeat.value is not None and (heartbeat.dtype is None or heartbeat.dtype.itemsize < 2):
            raise Refusal(
                f"--heartbeat {quoted(self.heartbeat)} has the type {heartbeat.kind}, which cannot count to "
                f"{HEARTBEATS:,}. Name an Int16 tag, or a wider one."
            )

    def rival(self, readings: Mapping[str, Reading]) -> str:
        """Returns a fault if something else counts the heartbeat up. A PLC may set it back to 0 or below."""
        beat = readings[self.heartbeat].value
        if not isinstance(beat, int | float) or beat <= 0 or beat in self._known:
            return ""
        self._known.append(beat)
        return "something else writes the heartbeat, such as a second instance"

    def disarm(self) -> None:
        self._armed, self._healthy_steps = False, 0

    def allows(self, readings: Mapping[str, Reading], fault: str) -> bool:
        if fault:
            self.disarm()
            return False
        enabled = readings[self.enable].value in (True, 1)
        self._healthy_steps += 1
        self._armed = self._armed or not enabled  # It has to see the tag off, so that one left on starts nothing.
        return enabled and self._armed and self._healthy_steps > WATCHED_STEPS

    def next_beat(self, readings: Mapping[str, Reading]) -> float:
        self._beat = self._beat % HEARTBEATS + 1
        self._known.append(self._beat)
        return float(self._beat) if isinstance(readings[self.heartbeat].value, float) else self._beat


@contextmanager
def alone_on(claims: Mapping[str, str]) -> Iterator[None]:
    """Holds a lock for each key. Its value says what that stands for. The system lets go if the process dies."""
    with ExitStack() as stack:
        for key, what in claims.items():
            digest = hashlib.sha256(f"{getpass.getuser()} {key}".encode()).hexdigest()[:32]
            try:
                stack.enter_context(FileLock(Path(tempfile.gettempdir()) / f"wakeline-{digest}.lock", timeout=0))
            except Timeout:
                raise Refusal(f"Another wakeline run already writes to {what}. Stop that one first.") from None
        yield
