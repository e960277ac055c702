"""Holds what makes small networks fast, and the machines that they run on.

This file imports nothing, not even torch.
"""
