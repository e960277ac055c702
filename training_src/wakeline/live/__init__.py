"""Holds the loop beside a running plant, over OPC UA."""
