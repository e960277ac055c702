"""Calls to AWS. boto3 and the SageMaker SDK are imported only where they are used."""
