"""Choosing where to compute, and preparing the process for it."""

import os

import torch


def available_cores() -> int:
    """The cores this process may use, which in a container can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prepare_cpu(threads: int) -> None:
    torch.set_num_threads(threads)
    # Adam's averages for a dead unit decay into denormal numbers, which many CPUs handle very slowly.
    torch.set_flush_denormal(True)
    # glibc keeps freed blocks up to the size of the largest it has freed. Without this one, it hands
    # the activations back to the kernel and faults them in again at every update.
    torch.empty(30 * 2**20, dtype=torch.uint8)
