import pytest

from compat_tests.page import PAGES, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_on_compatibility_are_up_to_date(page):
    assert refreshed(page) == page.read_text(encoding="utf-8"), "Run: python -m compat_tests.page"
