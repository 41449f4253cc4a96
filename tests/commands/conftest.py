import pytest

from harness.groups.shares import PROMPT
from ottla.testing import Cluster


@pytest.fixture(scope="package")
def queues():
    """A broker whose share groups wait for nothing."""
    with Cluster(config=PROMPT) as cluster:
        yield cluster
