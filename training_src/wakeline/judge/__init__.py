"""Telling policies apart without a simulator: a plant model learned from the log, and rollouts in it."""
