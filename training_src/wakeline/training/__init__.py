"""The one run loop, with its inputs, checkpoints and results, and the search over its settings."""
