"""What can be read from the bytes that members of a `consumer` group exchange.

Later versions only add fields at the end, so every version is read as the first.
Clients may put anything there: unreadable bytes give None.
"""

from ottla.protocol.codec import MalformedError, decode
from ottla.protocol.messages.consumer_protocol import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

CONSUMER_PROTOCOL_TYPE = "consumer"


def subscribed_topics(metadata: bytes) -> list[str] | None:
    try:
        return decode(ConsumerProtocolSubscription, 0, metadata[2:]).topics
    except MalformedError:
        return None


def assigned_partitions(assignment: bytes) -> list[tuple[str, int]] | None:
    try:
        topics = decode(ConsumerProtocolAssignment, 0, assignment[2:]).assigned_partitions
    except MalformedError:
        return None
    return [(each.topic, index) for each in topics for index in each.partitions]
