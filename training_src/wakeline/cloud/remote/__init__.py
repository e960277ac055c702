"""Runs `wakeline submit` and `wakeline status`: a deployment, seen from a laptop."""
