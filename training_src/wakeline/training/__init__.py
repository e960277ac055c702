"""Holds the one run loop, with its inputs, checkpoints and results."""
