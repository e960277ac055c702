"""Forms a Ray cluster from SageMaker's hosts, with no torch."""
