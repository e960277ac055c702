"""Simulates order execution: trading an order through one day of minute bars."""
