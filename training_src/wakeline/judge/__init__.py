"""Telling policies apart without a simulator: one plant model to pick by, and another for the verdict."""
