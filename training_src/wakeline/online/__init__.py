"""All that a job gains from a simulator: online rounds, validation episodes and a measured return."""
