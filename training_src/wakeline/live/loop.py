"""In each period, reads the tags, asks the policy, logs, and writes only while all is well and the operator allows.

After any fault it writes nothing, not even its heartbeat, until the operator has switched the enable tag off and on.
"""

import asyncio
import itertools
import logging
import math
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import numpy as np

from wakeline.live.adviser import Adviser
from wakeline.live.freshness import Freshness
from wakeline.live.handover import Handover, alone_on
from wakeline.live.link import Link, Lost, Reading
from wakeline.live.record import Record
from wakeline.live.settings import LiveSettings
from wakeline.live.tags import Tags
from wakeline.live.valve import Valve
from wakeline_core.errors import Refusal, quoted
from wakeline_core.runs import StoredRun

DISTRUSTED = "a reading is out of range, has jumped, or does not answer the valve"

logger = logging.getLogger(__name__)


class LiveLoop:
    def __init__(self, run: StoredRun, settings: LiveSettings) -> None:
        self._settings, self._period = settings, settings.checked_period(run)
        self._info, self._adviser = run.policy.info, Adviser(run.policy)
        self._tags = tags = Tags.of(settings, self._adviser.states, self._info.actions)
        self._handover = Handover(*tags.switches) if tags.switches else None
        self._valves = [Valve(self._info, name, settings.stale_steps) for name in self._info.actions]
        # People set these, so they may be forced. They and the loads may stand for days.
        self._set_by_hand = {*self._info.categories, *(x.set_point for x in run.result.loops)} if run.result else set()
        self._resting = {*self._info.categories, *self._set_by_hand, *(run.result.external if run.result else ())}
        self._freshness: dict[str, Freshness] = {}
        self._link, self._told = Link(settings, max(1.0, min(self._period, 30))), ""

    async def run(self) -> int:
        """Gives the count of the rows that were logged."""
        settings, server = self._settings, urlsplit(self._settings.url).netloc.replace("localhost", "127.0.0.1")
        claims = {f"{server} {node}": quoted(node) for node in self._tags.written}
        with alone_on(claims | {str(settings.log.resolve()): str(settings.log)}):
            try:
                await self._require_tags()
                with closing(Record(settings, self._info, list(self._tags.columns))) as record:
                    return await self._loop(record)
            finally:
                await self._link.close()

    async def _require_tags(self) -> None:
        tags = self._tags
        try:
            now, readings = await self._link.server_time(), await self._link.read(tags.all)
        except Lost as error:
            raise Refusal(f"Cannot read from {self._settings.url}: {error}. Check the address and the login.") from None
        for node, reading in readings.items():
            if "NodeId" in reading.status:
                raise Refusal(f"The server has no node {quoted(node)}. Name each column's with --tag COLUMN=NODE.")
        for name in set(self._adviser.states) - self._resting:
            self._freshness[name] = Freshness(
                readings[tags.columns[name]], now, self._period, self._settings.stale_steps
            )
        if self._handover:
            self._require_fit(self._handover, readings)
            self._handover.rival(readings)  # Where the heartbeat stands at the start is nobody's doing.
            for valve, command in zip(self._valves, tags.commands, strict=True):
                for value in (readings[node].value for node in (tags.columns[valve.name], command)):
                    if isinstance(value, int | float) and math.isfinite(value) and (fault := valve.impossible(value)):
                        raise Refusal(f"{fault} in the job. Name tags that are in the log's unit, not in raw counts.")

    def _require_fit(self, handover: Handover, readings: dict[str, Reading]) -> None:
        """A tag shows its type only while its quality is good, so this is asked again before each write."""
        handover.require_fit(readings)
        for valve, command in zip(self._valves, self._tags.commands, strict=True):
            valve.require_fit(command, readings[command])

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
            readings = await self._link.read(self._tags.all)
            faults = self._faults_in(readings, row)
            applied, of_valves = zip(*self._applied(readings, row), strict=True)
            action = self._adviser.action([self._number(name, row[name]) for name in self._adviser.states], [*applied])
            late = "a step was missed" if missed else "the plant answered too late" * (time.monotonic() > deadline)
            fault = ", ".join(faults) or ", ".join(filter(None, of_valves)) or late or DISTRUSTED * (action is None)
            if action is not None:
                row |= {f"advised {x.name}": float(f"{y:.7g}") for x, y in zip(self._valves, action, strict=True)}
            if self._handover and self._handover.allows(readings, fault) and action is not None:
                await self._write(self._handover, action, readings)
                row["in_charge"] = 1
        except Lost as error:
            fault = f"the connection failed ({error})"
            if self._handover:
                self._handover.disarm()
            await self._link.close()
        state = f"Not writing: {fault}." if fault else "In charge." if row["in_charge"] else "Advising only."
        if state != self._told:
            logger.info("%s", state)
            self._told = state
        return row | {"fault": fault}

    async def _write(self, handover: Handover, action: np.ndarray, readings: dict[str, Reading]) -> None:
        self._require_fit(handover, readings)
        commands = zip(self._tags.commands, self._valves, action.tolist(), strict=True)
        await self._link.write({node: valve.to_write(value, readings[node]) for node, valve, value in commands})
        await self._link.write({handover.heartbeat: handover.next_beat(readings)})

    def _faults_in(self, readings: dict[str, Reading], row: dict[str, object]) -> list[str]:
        """Also fills the `row` with the good values."""
        needed = [*self._tags.switches, *self._tags.written] if self._handover else []
        faults = [f"{quoted(n)} is {readings[n].status}" for n in dict.fromkeys(needed) if readings[n].value is None]
        if self._handover and (rival := self._handover.rival(readings)):
            faults.append(rival)
        for name, node in self._tags.columns.items():
            value, status = (reading := readings[node]).value, reading.status
            if name in self._freshness and self._freshness[name].is_stale(reading) and value is not None:
                value, status = None, "stale"
            if name in (*self._adviser.states, *self._info.actions):
                value = value if reading.is_measured or name in self._set_by_hand else None
                faults += [f"{quoted(name)} is {'empty' if status == 'Good' else status}"] * (value is None)
            row[name] = int(value) if isinstance(value, bool) else value
        return faults

    def _applied(self, readings: dict[str, Reading], row: dict[str, object]) -> list[tuple[float, str]]:
        return [
            valve.applied(self._number(valve.name, row[valve.name]), self._number(valve.name, readings[node].value))
            for valve, node in zip(self._valves, self._tags.commands, strict=True)
        ]

    def _number(self, name: str, value: object) -> float:
        with suppress(Refusal, TypeError, ValueError):
            return float(self._info.place_of(name, value) if name in self._info.categories else value)  # type: ignore[arg-type]
        return math.nan
