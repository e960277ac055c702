"""In each period, reads the tags, asks the policy, logs, and writes only while all is well and the operator allows.

After any fault it writes nothing, not even its heartbeat, until the operator has switched the enable tag off and on.
"""

import asyncio
import itertools
import logging
import math
import time
from collections import deque
from contextlib import closing, suppress

import numpy as np

from wakeline.live.link import Link, Lost, Reading
from wakeline.live.record import Record
from wakeline.live.settings import LiveSettings
from wakeline.logs.episodes.history import present_count
from wakeline_core.errors import Refusal, quoted
from wakeline_core.runs import StoredRun

HEARTBEATS = 30_000  # It fits a 16-bit integer.
WATCHED_STEPS = 3  # Without a fault, before it may take over.
TRUSTED_SPANS = 5  # As in a policy with a memory.

logger = logging.getLogger(__name__)


class LiveLoop:
    def __init__(self, run: StoredRun, settings: LiveSettings) -> None:
        self._policy, self._settings, self._period = run.policy, settings, settings.checked_period(run)
        info = self._info = run.policy.info
        self._history = 0 if info.has_memory else int(str(info.logs.get("history", 0)))
        self._states = info.states[: present_count(len(info.states), len(info.actions), self._history)]
        self._nodes = {name: settings.node_of(name) for name in (*self._states, *info.actions, *settings.tags)}
        self._commands = [settings.commands.get(name, self._nodes[name]) for name in info.actions]
        self._switches = [str(settings.enable), str(settings.heartbeat), *self._commands] * settings.write
        # A set point may stand for days. A measurement that is not renewed has been cut off.
        resting = [*info.categories, *(run.result.external if run.result else ())]
        self._renewed = {name: (object(), 0) for name in self._states if name not in resting}
        self._link, self._controller = Link(settings, max(1.0, min(self._period, 10))), run.policy.controller()
        self._past: deque[list[float]] = deque(maxlen=self._history + 1)
        self._armed, self._healthy_steps, self._told = False, 0, ""

    async def run(self) -> int:
        """Gives the count of the rows that were logged."""
        try:
            await self._require_tags()
            with closing(Record(self._settings, self._info, list(self._nodes))) as record:
                return await self._loop(record)
        finally:
            await self._link.close()

    async def _read(self) -> dict[str, Reading]:
        return await self._link.read(list(dict.fromkeys([*self._nodes.values(), *self._switches])))

    async def _require_tags(self) -> None:
        try:
            readings = await self._read()
        except Lost as error:
            raise Refusal(
                f"Cannot read from {self._settings.url} ({error}). Check the address and the login."
            ) from None
        for node, reading in readings.items():
            if "NodeId" in reading.status:
                raise Refusal(f"The server has no node {quoted(node)}. Name each column's with --tag COLUMN=NODE.")

    async def _loop(self, record: Record) -> int:
        started, clock, count = time.monotonic(), time.time(), 0
        tick, earlier = -1, dict[str, object]()
        for _ in itertools.repeat(None) if self._settings.steps is None else range(self._settings.steps + 1):
            due = max(tick + 1, math.floor((time.monotonic() - started) / self._period))
            await asyncio.sleep(started + due * self._period - time.monotonic())
            row = await self._step(started + (due + 1) * self._period, missed=due > tick + 1)
            # What was applied in a step is only known when the next one is read.
            if earlier:
                applied = {name: row.get(name) if due == tick + 1 else None for name in self._info.actions}
                record.add(clock + tick * self._period, earlier | applied)
                count += 1
            tick, earlier = due, row
        return count

    async def _step(self, deadline: float, missed: bool) -> dict[str, object]:
        row: dict[str, object] = {"in_charge": 0}
        try:
            readings = await self._read()
            fault = self._fault_in(readings, row) or ("a step was missed" if missed else "")
            action = self._advised(row)
            fault = fault or ("" if action is not None else "a reading is out of range")
            fault = fault or ("the plant answered too late" if time.monotonic() > deadline else "")
            if action is not None:
                row |= {
                    f"advised {name}": float(f"{value:.7g}")
                    for name, value in zip(self._info.actions, action, strict=True)
                }
            if self._may_write(readings, fault) and action is not None:
                await self._link.write(dict(zip(self._commands, action.tolist(), strict=True)))
                await self._link.write({str(self._settings.heartbeat): self._healthy_steps % HEARTBEATS})
                row["in_charge"] = 1
        except Lost as error:
            fault, self._armed, self._healthy_steps = f"the connection failed ({error})", False, 0
            self._controller = self._policy.controller()
            await self._link.close()
        state = f"Not writing: {fault}." if fault else "In charge." if row["in_charge"] else "Advising only."
        if state != self._told:
            logger.info("%s", state)
            self._told = state
        return row | {"fault": fault}

    def _fault_in(self, readings: dict[str, Reading], row: dict[str, object]) -> str:
        """Also fills the `row` with the good values."""
        faults = [
            f"{quoted(node)} is {readings[node].status}" for node in self._switches if readings[node].value is None
        ]
        for name, node in self._nodes.items():
            value, stamp, status = readings[node]
            if name in self._renewed:
                before, age = self._renewed[name]
                self._renewed[name] = stamp, age + 1 if stamp == before else 0
                if self._renewed[name][1] >= self._settings.stale_steps and value is not None:
                    value, status = None, "stale"
            if value is None and name in (*self._states, *self._info.actions):
                faults.append(f"{quoted(name)} is {'empty' if status == 'Good' else status}")
            row[name] = int(value) if isinstance(value, bool) else value
        return ", ".join(faults)

    def _number(self, name: str, value: object) -> float:
        with suppress(Refusal, TypeError, ValueError):
            return float(self._info.place_of(name, value) if name in self._info.categories else value)  # type: ignore[arg-type]
        return math.nan

    def _advised(self, row: dict[str, object]) -> np.ndarray | None:
        """Returns the policy's action, or None where a reading cannot be trusted."""
        info = self._info
        state, applied = ([self._number(name, row[name]) for name in names] for names in (self._states, info.actions))
        if info.has_memory:
            action = self._controller.step(state, applied)
            return action if self._controller.in_range else None
        if self._past:
            self._past[0] += applied
        self._past.appendleft(state)
        inputs = np.array([value for step in self._past for value in step])
        low, high = np.array([info.state_min, info.state_max]) if info.state_min else (0.0, 0.0)
        room = np.where(high > low, TRUSTED_SPANS * (high - low), 1e30)
        if len(inputs) < len(info.states) or not ((inputs > low - room) & (inputs < high + room)).all():
            return None
        return self._controller.step(inputs)

    def _may_write(self, readings: dict[str, Reading], fault: str) -> bool:
        if not self._settings.write:
            return False
        enabled = readings[str(self._settings.enable)].value in (True, 1)
        self._healthy_steps = 0 if fault else self._healthy_steps + 1
        # It has to see the tag off, so that one left on starts nothing.
        self._armed = not fault and (self._armed or not enabled)
        return enabled and self._armed and self._healthy_steps > WATCHED_STEPS
