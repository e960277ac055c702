"""Searches for the best candidate, on one machine or on a Ray cluster."""
