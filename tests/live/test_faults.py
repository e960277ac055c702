"""`wakeline run --write` against a loopback server whose oven takes one step at each read."""

import asyncio
import csv
import hashlib
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import onnx
import pytest
from asyncua import Server, ua

from loop_support import BRIEFLY, MAX_CHANGE, Oven, loop_job
from service import free_address
from support import refusal
from wakeline import load_job, tune
from wakeline.commands.run import run_live
from wakeline.live.loop import LiveLoop
from wakeline.live.settings import LiveSettings
from wakeline_core.errors import Refusal
from wakeline_core.runs import StoredRun

pytestmark = pytest.mark.xdist_group("loop")
PERIOD, ENABLED_AT, ONSET, TYPES = 60, 6, 20, ua.VariantType
WRITING = {"write": True, "enable": "ns=2;s=enable", "heartbeat": "ns=2;s=beat"}
COMMANDED = {"commands": {"valve": "ns=2;s=command"}}


class Plant:
    """Its `script` changes it after each step. A tag's value, status and stamp are in three dictionaries."""

    def __init__(self, runner):
        self.runner, self.url, self.server = runner, f"opc.tcp://{free_address()}", Server()
        runner.run(self._start())

    async def _start(self):
        await self.server.init()
        self.server.set_endpoint(self.url)
        self.server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        await self.server.register_namespace("plant")
        for name in ("measurement", "set_point", "valve", "command", "enable", "beat"):
            node = await self.server.nodes.objects.add_variable(f"ns=2;s={name}", f"2:{name}", None)
            await node.set_writable()
            self.server.set_attribute_value_callback(node.nodeid, lambda node, _: self._read(node.Identifier))
            self.server.set_attribute_value_setter(node.nodeid, lambda _, __, new, name=name: self._write(name, new))
        await self.server.start()

    def _read(self, name):
        if name == "measurement":
            self.step += 1
            self.values |= {name: self.oven.step(self.values[self.moved_by]), "enable": self.step >= ENABLED_AT}
            self.script(self)
            self.levels.append(self.oven.level)
        value = ua.Variant(self.values[name], self.types.get(name, TYPES.Double))
        status, stamp = ua.StatusCode(self.status.get(name, 0)), self.stamps.get(name, datetime.now(UTC))
        return ua.DataValue(value, status, SourceTimestamp=stamp)

    def _write(self, name, new):
        self.values[name] = new.Value.Value
        self.writes[self.step] = self.values[self.moved_by]

    def loop(self, run, log, script=lambda plant: None, steps=40, types=(), noise=0.1, **settings):
        self.oven, self.script, self.step, self.levels, self.writes = Oven(noise), script, -1, [], {}
        self.values = dict.fromkeys(("set_point", "valve", "command"), 50) | {"beat": 0}
        self.types, self.status, self.stamps = {"enable": TYPES.Boolean, "beat": TYPES.Int16, **dict(types)}, {}, {}
        self.moved_by = "command" if "commands" in settings else "valve"
        return LiveLoop(StoredRun.at(run), LiveSettings(self.url, log, steps=steps, **WRITING | settings))

    def run(self, run, folder, *script, **settings):
        """Returns the faults that were logged, in order."""
        self.runner.run(self.loop(run, folder / "live.csv", *script, **settings).run())
        with (folder / "live.csv").open() as file:
            return list(dict.fromkeys(row["fault"] for row in csv.DictReader(file) if row["fault"]))


@pytest.fixture(scope="module")
def server():
    with asyncio.Runner() as runner:
        yield (plant := Plant(runner))
        runner.run(plant.server.stop())


@pytest.fixture
def plant(server, monkeypatch):
    """The loop's waits take no time, so that a minute's period is quick and no busy machine makes a step late."""

    class Clock:
        now = 0.0

        async def sleep(self, seconds):
            self.now += seconds
            await asyncio.sleep(0)

        def time(self):
            return 1.8e9 + self.now

        monotonic = time

    for module in ("asyncio", "time"):
        monkeypatch.setattr(f"wakeline.live.loop.{module}", server.__dict__.setdefault("clock", Clock()))
    return server


def after_the_onset(**values):
    return lambda plant: plant.step >= ONSET and plant.values.update(values)


def test_a_feedbacks_offset_is_not_integrated(plant, loop_run, tmp_path):
    def script(plant):
        plant.values |= {"valve": plant.values["command"] + 2.5, "set_point": 54}

    assert not plant.run(loop_run, tmp_path, script, steps=120, **COMMANDED)
    assert np.abs(np.subtract(plant.levels[80:], 54)).mean() < 0.2


def test_a_whole_number_tag_keeps_the_small_moves(plant, loop_run, tmp_path):
    script = after_the_onset(set_point=51.5)
    assert not plant.run(loop_run, tmp_path, script, steps=150, types={"valve": TYPES.Int16}, noise=0.01)
    assert np.mean(plant.levels[80:]) == pytest.approx(51.5, abs=0.1)
    assert np.abs(np.diff([*plant.writes.values()])).max() <= MAX_CHANGE


@pytest.mark.parametrize(
    ("script", "words", "steps"),
    [
        (after_the_onset(measurement=0), "has jumped", 0),
        (after_the_onset(measurement=49), "does not answer", 50),
        (after_the_onset(valve=-9999), "reads -9999", 0),
        (after_the_onset(valve=0, command=0), "but holds 0", 0),
        (after_the_onset(valve=0), "does not follow", 5),
        (lambda x: x.step >= ONSET and x.status.update(measurement=ua.StatusCodes.GoodLocalOverride), "Override", 0),
        (lambda x: x.step >= ONSET and x.values.update(beat=20_000 + x.step), "second instance", 0),
    ],
)
def test_a_fault_stops_the_writing_with_the_plant_unharmed(plant, loop_run, tmp_path, script, words, steps):
    def with_feedback(plant):
        plant.values["valve"] = plant.values["command"]
        script(plant)

    assert words in plant.run(loop_run, tmp_path, with_feedback, steps=90, **COMMANDED)[0]
    assert ONSET - 1 <= max(plant.writes) < ONSET + steps and max(plant.levels) < 56


def test_an_old_reading_is_not_written_on_and_a_steady_one_is(plant, loop_run, tmp_path):
    def stamped_on_change(age):
        stamp = datetime.now(UTC) - age

        def script(plant):
            plant.values["measurement"], plant.stamps["measurement"] = 50, stamp
            plant.values["beat"] = 0  # As a PLC's watchdog may set it.

        return script

    assert not plant.run(loop_run, tmp_path, stamped_on_change(timedelta(minutes=20))) and len(plant.writes) > 30
    assert "stale" in plant.run(loop_run, tmp_path, stamped_on_change(timedelta(days=3)))[0] and not plant.writes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"heartbeat": "ns=2;s=set_point"}, "same node"),
        ({"heartbeat": "ns=02;s=enable"}, "same node"),
        ({"commands": {"valve": "ns=2;s=measurement"}}, "same node"),
        ({"types": {"beat": TYPES.Boolean}}, "cannot count"),
        ({"types": {"beat": TYPES.Byte}}, "cannot count"),
        ({"types": {"valve": TYPES.Boolean}}, "cannot hold the moves"),
        ({"script": lambda plant: plant.values.update(valve=13824)}, "raw counts"),
        ({"period": PERIOD / 2}, "a step every 60 s"),
    ],
)
def test_a_dangerous_set_up_does_not_start(plant, loop_run, tmp_path, settings, words):
    assert words in refusal(plant.run, loop_run, tmp_path, **settings) and not plant.writes


def test_a_second_instance_on_the_same_valve_does_not_start(plant, loop_run, tmp_path):
    async def both():
        loops = [plant.loop(loop_run, tmp_path / name, steps=10) for name in ("a.csv", "b.csv")]
        return await asyncio.gather(*(loop.run() for loop in loops), return_exceptions=True)

    first, second = plant.runner.run(both())
    assert first == 10 and isinstance(second, Refusal) and "already writes" in str(second)


@pytest.mark.parametrize("lost", [1, 2, 15, 40])
def test_a_restart_does_not_join_its_first_row_to_a_torn_one(plant, loop_run, tmp_path, lost):
    plant.run(loop_run, tmp_path, steps=4)
    (log := tmp_path / "live.csv").write_bytes(log.read_bytes()[:-lost])
    plant.run(loop_run, tmp_path, steps=3)
    rows = list(csv.reader(log.read_text().splitlines()))
    assert len(rows) == 1 + 3 + 3 + (lost <= 2) and len({len(row) for row in rows}) == 1


@pytest.mark.slow
def test_a_loops_policy_with_no_memory_has_the_sensor_checks_too(plant, tmp_path):
    tune(load_job(loop_job(tmp_path, history=2), BRIEFLY), tmp_path / "out")
    assert not plant.run(tmp_path / "out", tmp_path, after_the_onset(set_point=55), steps=90)
    assert "does not answer" in plant.run(tmp_path / "out", tmp_path, after_the_onset(measurement=49), steps=200)[0]
    assert max(plant.levels) < 57


@pytest.mark.slow
def test_a_reply_that_takes_over_a_second_keeps_the_link(server, loop_run, tmp_path, monkeypatch):
    model, result = onnx.load(loop_run / "policy.onnx"), json.loads((loop_run / "result.json").read_text())
    entry = next(entry for entry in model.metadata_props if entry.key == "wakeline")
    entry.value = json.dumps(json.loads(entry.value) | {"control_period": 2})
    onnx.save(model, tmp_path / "policy.onnx")
    result["policy_sha256"] = hashlib.sha256((tmp_path / "policy.onnx").read_bytes()).hexdigest()
    (tmp_path / "result.json").write_text(json.dumps(result))
    session = type(server.server.iserver.isession)

    async def slowly(self, request, read=session.read):
        await asyncio.sleep(1.2)
        return await read(self, request)

    monkeypatch.setattr(session, "read", slowly)
    assert not server.run(tmp_path, tmp_path, steps=3)


def test_a_period_that_is_no_number_of_seconds_is_refused(loop_run, tmp_path):
    assert "--period" in refusal(run_live, loop_run, LiveSettings("opc.tcp://localhost:1", tmp_path / "a", period=0))
