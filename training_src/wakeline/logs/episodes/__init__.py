"""Goes from ordered rows to steps, episodes and transitions, and sets some of them aside."""
