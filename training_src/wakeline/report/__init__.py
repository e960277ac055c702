"""Holds what people read: pages, charts and terminal text.

This file imports nothing, so that printing starts quickly.
"""
