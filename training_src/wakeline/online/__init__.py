"""Holds all that needs a simulator: playing episodes in one, training there, and measuring a policy there."""
