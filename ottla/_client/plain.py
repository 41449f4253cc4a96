"""Results as JSON holds them."""

from typing import Any


def plain(value: Any) -> Any:
    """Named tuples become objects, at any depth."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list) else value
