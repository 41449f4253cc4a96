import pytest

from compat_tests.conftest import running_broker
from harness.groups import member, shares

MOST_MEMBERS = 5
SETTINGS = {
    **member.PROMPT,
    **shares.PROMPT,
    "group.share.min.session.timeout.ms": 200,
    "group.share.max.size": MOST_MEMBERS,
    "group.share.assignor.offload.enable": False,
}


@pytest.fixture(scope="package")
def broker(pytestconfig, tmp_path_factory):
    """In place of the shared broker, whose members would wait seconds for each step."""
    with running_broker(pytestconfig, tmp_path_factory.mktemp("broker"), SETTINGS) as prompt:
        yield prompt
