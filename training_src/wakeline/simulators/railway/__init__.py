"""Simulates railway dispatching in Flatland. It needs the flatland extra."""
