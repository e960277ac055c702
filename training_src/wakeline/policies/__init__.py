"""Holds what can be in charge of a plant. This file imports nothing, not even torch."""
