from pathlib import Path

from compat_tests.page import refreshed


def test_the_compatibility_page_is_up_to_date():
    page = (Path(__file__).parents[1] / "docs" / "compatibility.md").read_text(encoding="utf-8")
    assert refreshed(page) == page, "Run: python -m compat_tests.page docs/compatibility.md"
