"""`wakeline run` against a real OPC UA server on loopback, which runs a simulated tank."""

import asyncio
import csv
import datetime
import shutil

import pytest
from asyncua import Server, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.x509.oid import ExtendedKeyUsageOID

from service import free_address
from support import TANK_JOB, read, refusal, tank_step
from wakeline.commands.run import run_live
from wakeline.live.link import APPLICATION_URI
from wakeline.live.loop import LiveLoop
from wakeline.live.settings import LiveSettings
from wakeline_core.runs import StoredRun

PERIOD = 0.03
WRITING = {"write": True, "enable": "ns=2;s=enable", "heartbeat": "ns=2;s=beat"}


class Plant:
    def __init__(self):
        self.url, self.level, self.fault = f"opc.tcp://{free_address()}", 490.0, None

    async def start(self, secure=None):
        self.server = Server(user_manager=secure and Users())
        await self.server.init()
        self.server.set_endpoint(self.url)
        if secure:
            await self.server.load_certificate(secure / "server.der")
            await self.server.load_private_key(secure / "server.pem")
        kinds = ua.SecurityPolicyType
        self.server.set_security_policy([kinds.Aes256Sha256RsaPss_SignAndEncrypt if secure else kinds.NoSecurity])
        await self.server.register_namespace("plant")
        self.nodes = {}
        for name, value in {"level": self.level, "target": 500.0, "pump": 4.0, "enable": False, "beat": 0}.items():
            kind = {float: ua.VariantType.Float, bool: ua.VariantType.Boolean, int: ua.VariantType.Int16}[type(value)]
            self.nodes[name] = await self.server.nodes.objects.add_variable(f"ns=2;s={name}", f"2:{name}", value, kind)
            await self.nodes[name].set_writable()
        await self.server.start()
        self._moving = asyncio.create_task(self._move())

    async def _move(self):
        while not await asyncio.sleep(PERIOD / 3):
            self.level += (tank_step(self.level, 0, await self["pump"])[0] - self.level) / 8
            value = ua.Variant(1e6 if self.fault == "out of range" else self.level, ua.VariantType.Float)
            status = ua.StatusCode(ua.StatusCodes.BadSensorFailure if self.fault == "BadSensorFailure" else 0)
            if self.fault != "stale":
                reading = ua.DataValue(value, status, SourceTimestamp=datetime.datetime.now(datetime.UTC))
                await self.server.write_attribute_value(self.nodes["level"].nodeid, reading)

    async def stop(self):
        self._moving.cancel()
        await self.server.stop()

    def __getitem__(self, name):
        return self.nodes[name].read_value()

    async def hand_over(self):
        """As an operator would, until the heartbeat shows that it has taken over."""
        for _ in range(50):
            for value in (False, True):
                await self.nodes["enable"].write_value(value)
                await asyncio.sleep(6 * PERIOD)
            if await self.is_written():
                return
        pytest.fail("it never took over")

    async def is_written(self):
        await self.nodes["beat"].write_value(-1, ua.VariantType.Int16)
        await asyncio.sleep(6 * PERIOD)
        return await self["beat"] != -1


class Users:
    def get_user(self, _, username=None, password=None, certificate=None):
        return User(role=UserRole.User) if (username, password) == ("ops", "secret") else None


def rows_in(folder):
    with (folder / "live.csv").open() as file:
        return list(csv.DictReader(file))


def loop_for(run, plant, folder, **settings):
    return LiveLoop(StoredRun.at(run / "out"), LiveSettings(plant.url, folder / "live.csv", period=PERIOD, **settings))


def test_by_default_it_only_reads_and_its_log_is_read_by_the_job(trained, tmp_path):
    async def scenario():
        await (plant := Plant()).start()
        await plant.nodes["enable"].write_value(True)
        assert await loop_for(trained, plant, tmp_path, steps=30).run() == 30
        assert (await plant["pump"], await plant["beat"]) == (4, 0)
        await plant.stop()

    asyncio.run(scenario())
    assert all(float(row["advised pump"]) > 6 and row["in_charge"] == "0" for row in rows_in(tmp_path))
    (tmp_path / "job.toml").write_text(TANK_JOB.replace("logs.csv", "live.csv"))
    data = read(tmp_path / "job.toml", "logs.reward=-abs(level - target)").transitions
    assert len(data) > 10 and {*map(tuple, data.state), *data.action[:, 0]} == {(490, 500), 4}


def test_it_writes_only_while_enabled_and_stops_at_each_fault_until_it_is_enabled_again(trained, tmp_path):
    faults = ["BadSensorFailure", "stale", "out of range", "connection"]

    async def scenario():
        await (plant := Plant()).start()
        await plant.nodes["enable"].write_value(True)
        running = asyncio.create_task(loop_for(trained, plant, tmp_path, **WRITING).run())
        await asyncio.sleep(10 * PERIOD)
        assert not await plant.is_written()  # It was left on from before.
        for plant_fault in faults:
            await plant.hand_over()
            plant.fault, before = plant_fault, len(rows_in(tmp_path))
            if plant_fault == "connection":
                await plant.stop()
            while not any(plant_fault in row["fault"] for row in rows_in(tmp_path)[before:]):
                await asyncio.sleep(PERIOD)
            if plant_fault == "connection":
                await plant.start()
                await plant.nodes["enable"].write_value(True)
            assert not await plant.is_written()
            plant.fault = None
            assert not await plant.is_written()
        await plant.hand_over()
        assert plant.level > 494
        await plant.nodes["enable"].write_value(False)
        await asyncio.sleep(3 * PERIOD)
        assert not await plant.is_written()
        running.cancel()
        await plant.stop()

    asyncio.run(asyncio.wait_for(scenario(), 200))
    assert not any(row["fault"] and row["in_charge"] == "1" for row in rows_in(tmp_path))


def test_it_logs_in_with_certificates_and_a_password_from_the_environment(trained, tmp_path, monkeypatch):
    files = {"certificate": tmp_path / "client.der", "private_key": tmp_path / "client.pem"}
    files |= {"server_certificate": tmp_path / "server.der", "user": "ops", "steps": 2}

    async def scenario():
        for name, uri in (("client", APPLICATION_URI), ("server", "urn:freeopcua:python:server")):
            uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
            await setup_self_signed_certificate(
                tmp_path / f"{name}.pem", tmp_path / f"{name}.der", uri, "localhost", uses, {}
            )
        await (plant := Plant()).start(secure=tmp_path)
        monkeypatch.setenv("WAKELINE_OPCUA_PASSWORD", "secret")
        assert await loop_for(trained, plant, tmp_path, **files).run() == 2
        monkeypatch.setenv("WAKELINE_OPCUA_PASSWORD", "wrong")
        for settings, words in (
            (files, "BadUserAccessDenied"),
            (files | {"server_certificate": tmp_path / "client.der"}, "its certificate is not the one"),
            ({}, "only secured connections"),
        ):
            with pytest.raises(Exception, match=words):
                await loop_for(trained, plant, tmp_path, **settings).run()
        await plant.stop()

    asyncio.run(scenario())


def test_writing_needs_a_better_verdict_and_both_tags(trained, tmp_path):
    def refused(run, **settings):
        return refusal(run_live, run, LiveSettings(Plant().url, tmp_path / "live.csv", period=1, **settings))

    shutil.copy(trained / "out/policy.onnx", tmp_path)
    assert "has no verdict" in refused(tmp_path, **WRITING)
    assert "needs --enable" in refused(trained / "out", write=True)
    assert "Cannot read from" in refused(trained / "out")
