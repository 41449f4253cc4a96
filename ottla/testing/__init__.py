"""Real brokers for tests, with failures on demand. See docs/testing.md."""

from ottla.testing._cluster import Cluster
from ottla.testing._errors import ClusterError
from ottla.testing._faults import Fault
from ottla.testing._journal import Request
from ottla.testing._records import Record

__all__ = ["Cluster", "ClusterError", "Fault", "Record", "Request"]
