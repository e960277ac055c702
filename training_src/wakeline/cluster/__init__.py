"""Ray: connecting to a cluster, and forming one from SageMaker's hosts. Nothing here imports it until it is used."""
