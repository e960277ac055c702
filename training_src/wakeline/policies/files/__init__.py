"""Writing policy.onnx, finding one that a user names, and starting a learner from it."""
