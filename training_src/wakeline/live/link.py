"""Reads and writes a plant's tags. This is the only module that uses asyncua."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto

from wakeline.live.settings import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, LiveSettings
from wakeline_core.errors import Refusal, listed, quoted

APPLICATION_URI = "urn:wakeline:client"  # A certificate has to name it.
_POLICIES = (  # Strongest first.
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
    security_policies.SecurityPolicyBasic256Sha256,
)
_NUMPY_NAMES = {"SByte": "int8", "Byte": "uint8", "Float": "float32", "Double": "float64", "Boolean": "bool"}
_NUMPY_NAMES |= {f"{sign}Int{bits}": f"{sign}int{bits}".lower() for sign in ("", "U") for bits in (16, 32, 64)}
_MEASURED = (ua.StatusCodes.Good, ua.StatusCodes.GoodClamped)
_CODE, _CONSTANT = 0xFFFF0000, 0x0700  # Of a status: the part that has a name; and the bits of "cannot change".
_NEVER = 1e9  # Seconds.


class Lost(Exception):
    """This is raised where the plant does not answer, or does not take a value."""


class Reading(NamedTuple):
    value: Any  # None unless its quality is good.
    stamp: datetime | None  # Of the source.
    status: str
    is_measured: bool  # A good value may also be one that somebody has forced.
    kind: str  # Its OPC UA type.

    @property
    def dtype(self) -> np.dtype | None:
        return np.dtype(_NUMPY_NAMES[self.kind]) if self.kind in _NUMPY_NAMES else None


class Link:
    def __init__(self, settings: LiveSettings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self._client: Any = None
        self._keeping: asyncio.Task[None] | None = None
        self._types: dict[str, Any] = {}
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # Each fault is told once, by the loop.

    async def _connected(self) -> Any:
        if not self._client:
            # asyncua's own watchdog drops a link whose reply takes longer than the time between its probes.
            settings, client = self._settings, Client(self._settings.url, self._timeout, watchdog_intervall=_NEVER)
            client.application_uri = APPLICATION_URI
            policy = await _policy_for(settings, await client.connect_and_get_server_endpoints())
            if settings.user:
                client.set_user(settings.user)
                client.set_password(os.environ[PASSWORD_VARIABLE])
            if policy:
                files = map(str, (settings.certificate, settings.private_key))
                password, server = os.environ.get(KEY_PASSWORD_VARIABLE), str(settings.server_certificate)
                await client.set_security(policy, *files, password, server)
            await client.connect()
            self._client, self._keeping = client, asyncio.create_task(_keep_the_session(client))
        return self._client

    async def server_time(self) -> datetime:
        with self._as_lost():
            client = await self._connected()
            (read,) = await client.read_attributes([client.get_node(ua.ObjectIds.Server_ServerStatus_CurrentTime)])
        return read.Value.Value if read.Value and isinstance(read.Value.Value, datetime) else datetime.now(UTC)

    async def read(self, nodes: list[str]) -> dict[str, Reading]:
        with self._as_lost():
            client = await self._connected()
            values = await client.read_attributes([client.get_node(node) for node in nodes])
        readings = {}
        for node, read in zip(nodes, values, strict=True):
            status = read.StatusCode.value if read.StatusCode else 0
            code, is_constant = ua.StatusCode(status & _CODE), status & _CONSTANT == _CONSTANT
            if good := read.Value if code.is_good() else None:
                self._types[node] = good.VariantType
            readings[node] = Reading(
                good.Value if good else None,
                read.SourceTimestamp,
                "held constant" if is_constant and good else code.name,
                code.value in _MEASURED and not is_constant,
                good.VariantType.name if good else "Null",
            )
        return readings

    async def write(self, values: Mapping[str, float]) -> None:
        """Writes values, each in the type that its node was read in, and with no timestamp, which many servers
        refuse.
        """
        with self._as_lost():
            typed = [ua.DataValue(ua.Variant(value, self._types[node])) for node, value in values.items()]
            await self._client.write_values([self._client.get_node(node) for node in values], typed)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client and self._keeping:
            self._keeping.cancel()
            with contextlib.suppress(Exception):  # It may be gone already.
                await client.disconnect()

    @contextlib.contextmanager
    def _as_lost(self) -> Iterator[None]:
        try:
            yield
        except (Refusal, Lost):
            raise
        except TimeoutError:
            raise Lost(f"no answer within {self._timeout:g} s") from None
        except Exception as error:  # asyncua's, the socket's and the cipher's errors share no narrower base class.
            raise Lost(f"{type(error).__name__}: {quoted(error, 200)}") from None


def node_id(text: str) -> str:
    """Returns the one spelling of a node, so that two names of it compare equal."""
    try:
        return str(ua.NodeId.from_string(text).to_string())
    except ua.UaStringParsingError:
        raise Refusal(f"{quoted(text)} is no OPC UA node. Write one as in ns=2;s=TIC101.PV.") from None


async def _keep_the_session(client: Any) -> None:
    while True:
        await asyncio.sleep(client.session_timeout / 1000 / 3)
        with contextlib.suppress(Exception):  # The loop's next read finds out.
            await client.nodes.server_state.read_value()


async def _policy_for(settings: LiveSettings, endpoints: list[Any]) -> Any:
    """Returns the strongest security policy that both sides have, or None where no certificate is given."""
    offered = listed(dict.fromkeys(endpoint.SecurityPolicyUri.rpartition("#")[2] for endpoint in endpoints))
    if not settings.server_certificate:
        if any(endpoint.SecurityMode == ua.MessageSecurityMode.None_ for endpoint in endpoints):
            return None
        raise Lost(
            f"it takes only secured connections ({offered}): give --certificate, --private-key and --server-certificate"
        )
    encrypting = {x.SecurityPolicyUri: x for x in endpoints if x.SecurityMode == ua.MessageSecurityMode.SignAndEncrypt}
    if not (policy := next((policy for policy in _POLICIES if policy.URI in encrypting), None)):
        raise Lost(f"its security policies are {offered}: turn on SignAndEncrypt with Basic256Sha256 or a newer one")
    trusted = uacrypto.der_from_x509(await uacrypto.load_certificate(settings.server_certificate))
    if not (encrypting[policy.URI].ServerCertificate or b"").startswith(trusted):  # Its issuers' may follow.
        raise Lost("its certificate is not the one given as --server-certificate")
    return policy
