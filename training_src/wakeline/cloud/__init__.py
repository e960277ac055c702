"""Holds both sides of SageMaker: the container's contract, its hosts, submit and status, and the local stand-in."""
