"""Java's .properties files."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ottla.broker.settings.declaration import SettingError

_MAX_FILE_BYTES = 4 << 20
# Java knows the first three. The others come with text pasted from a page, or with joined files.
_BLANKS = " \t\f\u00a0\u200b\ufeff"
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


class Property(NamedTuple):
    name: str
    value: str
    line: int


def read_properties(path: Path) -> list[Property]:
    """Every entry in the file's order, without blanks around the values."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    text = _decode(data).rstrip("\0\x1a")
    if len(data) > _MAX_FILE_BYTES or "\0" in text:
        raise SettingError(f"{path} is not a settings file: expected text with NAME=VALUE lines.")
    properties = []
    for number, line in _logical_lines(text, path):
        try:
            properties.append(Property(*_split(line), number))
        except ValueError:
            raise SettingError(
                f"Bad \\u escape in {path}, line {number}. It takes four hex digits; "
                "write a backslash as \\\\."
            ) from None
    return properties


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("latin-1")


def _logical_lines(text: str, path: Path) -> Iterator[tuple[int, str]]:
    """Drop comments and join continued lines, each under the number of its first line."""
    start, joined = 0, ""
    for number, physical in enumerate(re.split(r"\r*\n|\r", text), 1):
        line = physical.lstrip(_BLANKS)
        if not joined:
            if not line or line[0] in "#!":
                continue
            start = number
        if _is_continued(line):
            joined += line[:-1]
        elif _is_continued(line.rstrip(_BLANKS)):
            # Java would end the value here, and silently lose the rest of it.
            raise SettingError(
                f"A blank follows the backslash at the end of {path}, line {number}. Remove the "
                "blank to continue the line, or both to end it."
            )
        else:
            yield start, joined + line
            joined = ""
    if joined:
        yield start, joined


def _is_continued(line: str) -> bool:
    return (len(line) - len(line.rstrip("\\"))) % 2 == 1


def _split(line: str) -> tuple[str, str]:
    end = 0
    while end < len(line) and line[end] not in _BLANKS + "=:":
        end += 2 if line[end] == "\\" else 1
    value = line[end:].lstrip(_BLANKS)
    if value.startswith(("=", ":")):
        value = value[1:]
    return _unescape(line[:end]), _unescape(value).strip(_BLANKS + "\r\n")


def _unescape(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] == "u":
            raise ValueError
        return chr(int(match[1][1:], 16)) if match[1][1:] else _ESCAPES.get(match[1], match[1])

    units = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", replace, text)
    # Java spells a character beyond U+FFFF as two escapes.
    return units.encode("utf-16", "surrogatepass").decode("utf-16")
