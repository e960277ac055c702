"""Choosing where to compute, and preparing the process for it."""

import torch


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
