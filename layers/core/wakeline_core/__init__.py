"""What the Lambda functions and the trainer share. Nothing here imports torch."""

__version__ = "0.1.0"
