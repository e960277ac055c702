"""Says where the plant is, which node is which column, and whether anything may be written."""

import ipaddress
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.runs import StoredRun

PASSWORD_VARIABLE, KEY_PASSWORD_VARIABLE = "WAKELINE_OPCUA_PASSWORD", "WAKELINE_OPCUA_KEY_PASSWORD"
PERIOD_RATIO = 1.25  # It changes the integral gain by as much, which is well within a tuning's margin.


@dataclass(frozen=True)
class LiveSettings:
    url: str
    log: Path
    tags: dict[str, str] = field(
        default_factory=dict
    )  # A node for each column. One that no policy takes is only logged.
    commands: dict[str, str] = field(default_factory=dict)  # For an action that is written elsewhere than it is read.
    namespace: int = 2  # A column with no tag is the node of its own name there.
    period: float | None = None  # Seconds.
    steps: int | None = None
    write: bool = False
    enable: str | None = None
    heartbeat: str | None = None
    stale_steps: int = 5
    user: str | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    server_certificate: Path | None = None

    def node_of(self, column: str) -> str:
        return self.tags.get(column) or f"ns={self.namespace};s={column}"

    def checked_period(self, run: StoredRun) -> float:
        """Refuses all that can be refused before connecting."""
        info, address = run.policy.info, urlsplit(self.url)
        if address.scheme != "opc.tcp" or not address.hostname or address.username:
            raise Refusal("--opcua should be as in opc.tcp://host:4840, with no user or password in it.")
        if unknown := [name for name in self.commands if name not in info.actions]:
            raise Refusal(f"--command names {listed(unknown)}, but the actions are {listed(info.actions)}.")
        if self.write:
            run.require_better("Without --write, it only advises.")
            if not (self.enable and self.heartbeat):
                raise Refusal(
                    "--write needs --enable, a tag that the operator holds, and --heartbeat, one that it counts up."
                )
        files = self.certificate, self.private_key, self.server_certificate
        if any(files) and not all(file and file.is_file() for file in files):
            raise Refusal("Give --certificate, --private-key and --server-certificate together, each a file.")
        if self.user and PASSWORD_VARIABLE not in os.environ:
            raise Refusal(f"--user needs its password in the variable {PASSWORD_VARIABLE}.")
        if self.user and not self.certificate and not _is_loopback(address.hostname):
            raise Refusal(
                f"Without certificates, nothing shows that {quoted(address.hostname)} is the plant. Give them."
            )
        logged = info.control_period if info.period_is_in_seconds else None
        period = logged if self.period is None else self.period
        if not period or not 0 < period < math.inf:
            raise Refusal("The policy does not know the seconds from one step to the next. Give them with --period.")
        if self.write and logged and not 1 / PERIOD_RATIO <= period / logged <= PERIOD_RATIO:
            raise Refusal(
                f"--period is {period:g} s, but the policy is tuned for a step every {logged:g} s, and would be too "
                "fierce or too late at another. Leave --period out, or tune on a log at that period."
            )
        return period


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
