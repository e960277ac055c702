"""Training in a simulator: rounds with a buffer or with RLlib's PPO, validation, and stopping early."""
