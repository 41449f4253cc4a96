from pathlib import Path

from ottla.broker.settings import BrokerSettings, TopicSettings
from ottla.broker.settings.reference import refreshed

PAGE = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")


def test_the_page_is_up_to_date():
    assert refreshed(PAGE) == PAGE, (
        "Run: python -m ottla.broker.settings.reference docs/settings.md"
    )


def test_the_page_names_every_setting():
    names = [*BrokerSettings.declared, *TopicSettings.declared]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
