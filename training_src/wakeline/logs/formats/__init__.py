"""Reads every file format into named columns of numbers."""
