import pytest

from compat_tests.conftest import running_broker
from compat_tests.groups.consumer.member import PROMPT


@pytest.fixture(scope="package")
def broker(pytestconfig, tmp_path_factory):
    """In place of the shared broker, whose members would wait seconds for each step."""
    with running_broker(pytestconfig, tmp_path_factory.mktemp("broker"), PROMPT) as prompt:
        yield prompt
