"""From ordered rows to steps, episodes and transitions, and setting some of them aside."""
