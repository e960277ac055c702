"""Holds what the log says of the plant: the split, the model, rollouts in it and the operating envelope."""
