"""What was read, and what in it would ruin a policy."""
