"""What a setting's value may be, and how it is read from text and written back as Kafka does."""

import enum
import re
from collections.abc import Callable
from typing import Any, NamedTuple

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1


class ConfigType(enum.IntEnum):
    """The type codes of DescribeConfigs."""

    UNKNOWN = 0
    BOOLEAN = 1
    STRING = 2
    INT = 3
    SHORT = 4
    LONG = 5
    DOUBLE = 6
    LIST = 7
    PASSWORD = 9


class Kind(NamedTuple):
    """A type with its validator."""

    type: ConfigType
    allowed: str
    """Completes the sentence "It must be ..."."""
    accepts: Callable[[Any], bool] = lambda _: True

    def parse(self, text: str) -> Any:
        """Return the typed value, or raise ValueError with what is allowed."""
        value = _read(self.type, text.strip())
        if value is None or not self.accepts(value):
            raise ValueError(f"It must be {self.allowed}.")
        return value

    def only(self, accepts: Callable[[Any], bool], allowed: str) -> "Kind":
        return Kind(self.type, allowed, lambda value: self.accepts(value) and accepts(value))


def _read(type_: ConfigType, text: str) -> Any:
    match type_:
        case ConfigType.BOOLEAN:
            return {"true": True, "false": False}.get(text.lower())
        case ConfigType.SHORT | ConfigType.INT | ConfigType.LONG:
            # int() alone would take 1_000, which Kafka's tools could not read back.
            return int(text) if re.fullmatch(r"[+-]?[0-9]{1,40}", text) else None
        case ConfigType.DOUBLE:
            number = re.fullmatch(
                r"([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?)[dDfF]?", text
            )
            return float(number[1]) if number else None
        case ConfigType.LIST:
            return tuple(dict.fromkeys(item.strip() for item in text.split(","))) if text else ()
        case _:
            return text


def render(value: Any) -> str | None:
    """Spell a value as Java does, because tools compare the text."""
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple):
        return ",".join(value)
    if isinstance(value, float) and value and not 1e-3 <= abs(value) < 1e7:
        spellings = (f"{value:.{digits}e}" for digits in range(1, 17))
        mantissa, _, exponent = next(s for s in spellings if float(s) == value).partition("e")
        return f"{mantissa}E{int(exponent)}"
    return str(value)


def _whole(type_: ConfigType, bits: int, minimum: int | None, maximum: int | None) -> Kind:
    limit = 1 << (bits - 1)
    low = -limit if minimum is None else minimum
    high = limit - 1 if maximum is None else maximum
    if maximum is not None:
        allowed = f"a whole number from {low} to {high}"
    elif minimum is not None:
        allowed = f"a {bits}-bit whole number, at least {low}"
    else:
        allowed = f"a {bits}-bit whole number"
    return Kind(type_, allowed, lambda value: low <= value <= high)


def int16(minimum: int | None = None) -> Kind:
    return _whole(ConfigType.SHORT, 16, minimum, None)


def int32(minimum: int | None = None, maximum: int | None = None) -> Kind:
    return _whole(ConfigType.INT, 32, minimum, maximum)


def int64(minimum: int | None = None) -> Kind:
    return _whole(ConfigType.LONG, 64, minimum, None)


def one_of(*choices: str) -> Kind:
    return Kind(ConfigType.STRING, f"one of: {', '.join(choices)}", choices.__contains__)


def any_of(*choices: str) -> Kind:
    allowed = f"a comma-separated list of: {', '.join(choices)}"
    return Kind(ConfigType.LIST, allowed, frozenset(choices).issuperset)


BOOLEAN = Kind(ConfigType.BOOLEAN, "true or false")
STRING = Kind(ConfigType.STRING, "text")
PASSWORD = Kind(ConfigType.PASSWORD, "secret text")
LIST = Kind(ConfigType.LIST, "a comma-separated list")
DOUBLE = Kind(ConfigType.DOUBLE, "a number")
RATIO = DOUBLE.only(lambda value: 0 <= value <= 1, "a number from 0 to 1")
POSITIVE_NUMBER = DOUBLE.only(lambda value: value > 0, "a number above 0")
