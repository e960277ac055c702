"""Reports what was read, and what in it would ruin a policy. It needs the loops, so it follows their analysis."""
