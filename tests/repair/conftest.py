import pytest

pytest.register_assert_rewrite("tests.repair.operator")

from tests.server.conftest import connect, data_dir, serve, zookeeper  # noqa: E402, F401
