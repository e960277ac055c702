"""Judges whether a policy is better, by the log alone: the evidence, its uncertainty and the verdict."""
