"""Goes from files to a Dataset, with no torch and no control theory."""

from wakeline.logs.dataset import Dataset
from wakeline.logs.reading import read_logs

__all__ = ["Dataset", "read_logs"]
