"""Chooses where to compute, and prepares the process for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch

T = TypeVar("T")

CPU = torch.device("cpu")


def freest_gpu() -> torch.device:
    cards = range(torch.cuda.device_count())
    return torch.device("cuda", max(cards, key=lambda card: torch.cuda.mem_get_info(card)[0]) if len(cards) > 1 else 0)


def prepare_cpu(threads: int) -> None:
    torch.set_num_threads(threads)
    # Adam's averages for a dead unit decay into denormal numbers, which many CPUs handle very slowly.
    torch.set_flush_denormal(True)
    # glibc keeps freed blocks up to the size of the largest it has freed. Without this one, it hands
    # the activations back to the kernel and faults them in again at every update.
    torch.empty(30 * 2**20, dtype=torch.uint8)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's global generator on the CPU for a while. Only a user's code, such as dropout, draws from it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def generator_on(device: torch.device, generator: torch.Generator) -> torch.Generator:
    """Returns this generator of the CPU's, or for a card one with its seed."""
    return generator if device == CPU else torch.Generator(device).manual_seed(generator.initial_seed())


def on_device(value: T, device: torch.device) -> T:
    """Returns a copy of a record or a list, however nested, with every tensor on `device`."""
    moved: Any = value
    if isinstance(value, torch.Tensor):
        moved = value.to(device)
    elif isinstance(value, list):
        moved = [on_device(item, device) for item in value]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        moved = type(value)(*(on_device(item, device) for item in value))
    elif is_dataclass(value):
        moved = replace(moved, **{part.name: on_device(getattr(value, part.name), device) for part in fields(value)})
    return moved
