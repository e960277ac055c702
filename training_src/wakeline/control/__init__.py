"""Finds what the log says of its controller: the loops and their laws, when it changed, and when it was in manual."""
