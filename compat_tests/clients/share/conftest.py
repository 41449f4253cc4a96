"""A broker whose share groups wait for nothing, and a group that starts at the earliest offset."""

import contextlib

import pytest

from compat_tests.conftest import running_broker
from harness.groups.client import Group
from harness.groups.shares import FROM_EARLIEST, PROMPT, configure


@pytest.fixture(scope="package")
def broker(pytestconfig, tmp_path_factory):
    with running_broker(pytestconfig, tmp_path_factory.mktemp("broker"), PROMPT) as running:
        yield running


@pytest.fixture
def set_group(broker, group):
    """`set_group(settings)` changes the settings of `group`."""
    with contextlib.closing(Group(broker, group)) as administrator:
        configure(administrator, FROM_EARLIEST)
        yield lambda settings: configure(administrator, settings)
