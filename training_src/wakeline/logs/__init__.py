"""Files to transitions, and the audit. Nothing here imports torch."""

from wakeline.logs.audit import Audit, audit_logs
from wakeline.logs.dataset import Dataset
from wakeline.logs.reading import read_logs

__all__ = ["Audit", "Dataset", "audit_logs", "read_logs"]
