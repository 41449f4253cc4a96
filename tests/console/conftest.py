import contextlib

import pytest

from tests.console.browser import Browser


@pytest.fixture(scope="package")
def browser():
    with contextlib.closing(Browser()) as running:
        yield running
