"""Serves a policy from its model.tar.gz, in a SageMaker endpoint or a batch transform."""
