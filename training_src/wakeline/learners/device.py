"""Choosing where to compute, and preparing the process for it."""

import torch

from wakeline.learners.population import Config

# For each kind of device: the most members, and the most activations between them. Past those a core gains
# nothing from batching, and a card is full.
_POPULATION_LIMITS = {"cpu": (4, 2**22), "cuda": (64, 2**25)}


def freest_gpu() -> torch.device:
    cards = range(torch.cuda.device_count())
    return torch.device("cuda", max(cards, key=lambda card: torch.cuda.mem_get_info(card)[0]) if len(cards) > 1 else 0)


def population_size(config: Config, device: torch.device) -> int:
    """Sized for continuous CQL, whose critics see the most rows."""
    rows = config.batch_size * (1 if config.discrete else 2 * (1 + 3 * config.sampled_actions))
    members, activations = _POPULATION_LIMITS[device.type]
    return max(1, min(members, activations // (rows * config.hidden_units * config.number_of_layers)))


def prepare_cpu(threads: int) -> None:
    torch.set_num_threads(threads)
    # Adam's averages for a dead unit decay into denormal numbers, which many CPUs handle very slowly.
    torch.set_flush_denormal(True)
    # glibc keeps freed blocks up to the size of the largest it has freed. Without this one, it hands
    # the activations back to the kernel and faults them in again at every update.
    torch.empty(30 * 2**20, dtype=torch.uint8)
