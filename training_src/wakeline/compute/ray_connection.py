"""This process as a driver of a Ray cluster."""

import importlib.util
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wakeline.compute.cores import available_cores
from wakeline_core.errors import Refusal, quoted

TOKEN_VARIABLES = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
PROBE_SECONDS = 5  # A live head answers at once.


def require_ray(purpose: str, alone: bool = False) -> None:
    """Call it before Ray is imported, which reads these variables once."""
    if not importlib.util.find_spec("ray"):
        raise Refusal(f"{purpose} needs Ray. Install the ray extra: pip install '.[ray]' in a clone of Wakeline.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    if alone and "ray" not in sys.modules:  # On Linux too, this keeps a Ray of our own on loopback.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


def require_reachable(address: str) -> None:
    """Ray itself would try a dead address for many minutes."""
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not host or not port.isdecimal() or int(port) > 65_535):
        raise Refusal(
            f'{quoted(address)} is no Ray address. Give the head\'s HOST:PORT, or "auto", on one of its nodes.'
        )
    require_ray("A cluster")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS).close()
    except OSError as error:
        raise Refusal(f"No Ray cluster answers at {address} ({error}). Start one, or correct the address.") from None


@contextmanager
def connected(address: str, **options: Any) -> Iterator[None]:
    """Leaves alone a connection that the caller has made."""
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise Refusal(
            f"Cannot use the Ray cluster at {address}: {quoted(error, 300)}. Run this on one of its nodes, with the "
            "same version of Ray and its token in RAY_AUTH_TOKEN."
        ) from None
    logging.getLogger("ray.rllib").setLevel(logging.ERROR)  # Its warnings are about its own defaults.
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def rollout_workers(asked: int | None) -> Iterator[int]:
    """Yields how many rollout workers to use: by default all the CPUs of a cluster, and none with no cluster."""
    import ray

    offered = int(ray.cluster_resources().get("CPU", 0)) if ray.is_initialized() else available_cores()
    if (asked or 0) > offered:  # Ray would wait for them for ever.
        raise Refusal(f"[online] workers is {asked}, but there are {offered} CPUs for them. Lower it, or add hosts.")
    if ray.is_initialized():
        yield offered if asked is None else asked
        return
    if not any(name in os.environ for name in TOKEN_VARIABLES):
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or Ray would write one to the user's home.
    # RLlib needs Ray even with no workers, and would otherwise start one that nothing stops.
    with connected("local", num_cpus=asked or 1, include_dashboard=False, object_store_memory=2**28):
        yield asked or 0
