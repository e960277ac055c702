"""Reads and writes a plant's tags. This is the only module that uses asyncua."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from wakeline.live.settings import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, LiveSettings
from wakeline_core.errors import Refusal, quoted

APPLICATION_URI = "urn:wakeline:client"  # A certificate has to name it.
_FRACTIONAL = (ua.VariantType.Float, ua.VariantType.Double)


class Lost(Exception):
    """This is raised where the plant does not answer, or does not take a value."""


class Reading(NamedTuple):
    value: Any  # None unless its quality is good.
    stamp: Any  # Changes when the source renews the value.
    status: str


class Link:
    def __init__(self, settings: LiveSettings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self._client: Any = None
        self._types: dict[str, Any] = {}
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # Each fault is told once, by the loop.

    async def _connected(self) -> Any:
        if not self._client:
            settings, client = self._settings, Client(self._settings.url, timeout=self._timeout)
            client.application_uri = APPLICATION_URI
            if settings.user:
                client.set_user(settings.user)
                client.set_password(os.environ[PASSWORD_VARIABLE])
            if settings.certificate:
                files = map(str, (settings.certificate, settings.private_key))
                password, server = os.environ.get(KEY_PASSWORD_VARIABLE), str(settings.server_certificate)
                await client.set_security(SecurityPolicyBasic256Sha256, *files, password, server)
            await client.connect()
            self._client = client
        return self._client

    async def read(self, nodes: list[str]) -> dict[str, Reading]:
        with _as_lost():
            client = await self._connected()
            values = await client.read_attributes([client.get_node(_node_id(node)) for node in nodes])
        readings = {}
        for node, read in zip(nodes, values, strict=True):
            good = read.StatusCode is None or read.StatusCode.is_good()
            if good and read.Value:
                self._types[node] = read.Value.VariantType
            value = read.Value.Value if good and read.Value else None
            readings[node] = Reading(
                value, (read.SourceTimestamp, value), read.StatusCode.name if read.StatusCode else "Good"
            )
        return readings

    async def write(self, values: Mapping[str, float]) -> None:
        """Writes values, each in the type that its node was read in, and with no timestamp, which many
        servers refuse.
        """
        with _as_lost():
            typed = []
            for node, value in values.items():
                kind = self._types[node]
                own = (
                    float(value)
                    if kind in _FRACTIONAL
                    else bool(value)
                    if kind == ua.VariantType.Boolean
                    else round(value)
                )
                typed.append(ua.DataValue(ua.Variant(own, kind)))
            await self._client.write_values([self._client.get_node(_node_id(node)) for node in values], typed)

    async def close(self) -> None:
        client, self._client = self._client, None
        with contextlib.suppress(Exception):  # It may be gone already.
            if client:
                await client.disconnect()


def _node_id(text: str) -> Any:
    try:
        return ua.NodeId.from_string(text)
    except ua.UaStringParsingError:
        raise Refusal(f"{quoted(text)} is no OPC UA node. Write one as in ns=2;s=TIC101.PV.") from None


@contextlib.contextmanager
def _as_lost() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:  # asyncua's, the socket's and the cipher's errors share no narrower base class.
        raise Lost(f"{type(error).__name__}: {quoted(error, 200)}") from None
