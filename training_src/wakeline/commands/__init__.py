"""Holds a function for each command, and the one place that chooses between logs and a simulator."""
