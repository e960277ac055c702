"""Holds the built-in simulators: small plants, order execution and railway dispatching."""

from wakeline.simulators.plants import PLANTS, Plant

__all__ = ["PLANTS", "Plant"]
