"""Searching for the best candidate on one machine."""
