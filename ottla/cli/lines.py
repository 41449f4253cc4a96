"""Splits input into lines as it arrives, whichever system wrote it."""

import codecs
import itertools
from collections.abc import Iterator
from typing import Any

from ottla._explained import ExplainedError

_CHUNK_BYTES = 1 << 20
_MAX_LINE_BYTES = 256 << 20
# The first of these starts like the third.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class InputError(ExplainedError):
    pass


def read_lines(stream: Any) -> Iterator[list[bytes]]:
    """Yields all whole lines that are at hand, without their LF or CRLF.

    A byte-order mark is dropped, and UTF-16 or UTF-32 after one becomes UTF-8. Any other bytes
    are passed on as they are.
    """
    unfinished: list[bytes] = []
    for chunk in _as_utf8(read_chunks(stream)):
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], unfinished = b"".join([*unfinished, lines[0]]), []
            yield [line.removesuffix(b"\r") for line in lines]
        unfinished.append(rest)
        if sum(map(len, unfinished)) > _MAX_LINE_BYTES:
            raise InputError("A line is over 256 MiB long. The input must be one record a line.")
    if last := b"".join(unfinished):
        yield [last.removesuffix(b"\r")]


def read_chunks(stream: Any) -> Iterator[bytes]:
    try:
        while chunk := stream.read1(_CHUNK_BYTES):
            yield chunk
    except OSError as error:
        raise InputError(f"Cannot read standard input: {error.strerror}.") from None


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    for chunk in chunks:
        head += chunk
        if not any(mark.startswith(head) for mark in (*_MARKS, codecs.BOM_UTF8)):
            break
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    try:
        for text in codecs.iterdecode(itertools.chain([head], chunks), encoding):
            yield text.encode()
    except UnicodeError:
        raise InputError(
            f"The input starts like {encoding.upper()} text, but is not. "
            "For binary records, use --json."
        ) from None
