"""SageMaker, from both sides: the container's contract, its hosts, submit and status, and the local stand-in."""
