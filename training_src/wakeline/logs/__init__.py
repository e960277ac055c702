"""From files to episodes, with the audit, and with no torch."""

from wakeline.logs.audit.summary import Audit, audit_logs
from wakeline.logs.dataset import Dataset
from wakeline.logs.reading import read_logs

__all__ = ["Audit", "Dataset", "audit_logs", "read_logs"]
