"""Writes policy.onnx and source code, reads a policy file back, and starts a learner from one."""
