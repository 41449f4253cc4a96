"""Rules that the requests which name, create or grow topics have in common."""

import re

from ottla.protocol.errors import ErrorCode, KafkaError

MAX_NAME_LENGTH = 249
MAX_NEW_PARTITIONS_PER_REQUEST = 10_000
# Kafka keeps its own metadata under this name, so a topic that had it could not be moved there.
RESERVED_NAME = "__cluster_metadata"

_LEGAL_CHARACTERS = re.compile(r"[A-Za-z0-9._-]*")


def name_fault(name: str) -> str | None:
    """Why no topic can have this name, or None if one can."""
    if name in ("", ".", ".."):
        return f"'{name}' is not allowed"
    if len(name) > MAX_NAME_LENGTH:
        return f"it has {len(name)} characters, and the limit is {MAX_NAME_LENGTH}"
    if not _LEGAL_CHARACTERS.fullmatch(name):
        return f"{name!r} contains characters other than ASCII alphanumerics, '.', '_' and '-'"
    return None


def missing_topic_error(name: str) -> ErrorCode:
    """What a request to describe a topic is told when there is none of that name."""
    if name_fault(name):
        return ErrorCode.INVALID_TOPIC_EXCEPTION
    return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def check_new_partitions(count: int) -> None:
    if count > MAX_NEW_PARTITIONS_PER_REQUEST:
        raise KafkaError(
            ErrorCode.POLICY_VIOLATION,
            f"Excessively large number of partitions per request: {count}. "
            f"Add at most {MAX_NEW_PARTITIONS_PER_REQUEST} at a time.",
        )
