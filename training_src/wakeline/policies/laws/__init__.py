"""Holds control laws that an engineer can type in, as many at once as are being tried."""
