"""Wakeline: from the logs of a controller to a tuned offline-RL policy."""
