"""What a dead letter holds, as in Kafka, and how many of them go in one batch."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ottla.protocol.records.batch import HEADER_BYTES
from ottla.protocol.records.record import Record, write_record

# Kafka's words, which programs may match.
REJECTED = "Offset rejected by client."
EXHAUSTED = "Offset delivery count exceeded the threshold."

Copy = tuple[bytes | None, bytes | None]
"""A key and a value."""
_NO_COPY: Copy = None, None


class Dead(NamedTuple):
    offset: int
    delivery_count: int
    cause: str


def letters_for(
    group_id: str,
    source: tuple[str, int],
    dead: Iterable[Dead],
    copies: Mapping[int, Copy],
    now_ms: int,
    max_bytes: int,
) -> list[Record]:
    """For as many of the leading ones as fit in a batch, and at least one."""
    letters: list[Record] = []
    room = max_bytes - HEADER_BYTES
    for offset, delivery_count, cause in dead:
        facts = {
            "topic": source[0],
            "partition": source[1],
            "offset": offset,
            "group": group_id,
            "delivery.count": delivery_count,
            "message": cause,
        }
        headers = tuple((f"__dlq.errors.{k}".encode(), str(v).encode()) for k, v in facts.items())
        letter = Record(0, now_ms, *copies.get(offset, _NO_COPY), headers)
        size = _size_of(letter, len(letters))
        if size > room:
            if letters:
                break
            letter = letter._replace(key=None, value=None)  # It still says where the record is.
            size = _size_of(letter, 0)
        letters.append(letter)
        room -= size
    return letters


def _size_of(letter: Record, index: int) -> int:
    write_record(encoded := bytearray(), letter, index, letter.timestamp)
    return len(encoded)
