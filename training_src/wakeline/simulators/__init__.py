"""Gymnasium environments for demos and as ground truth in tests. No job picks a policy with one."""
