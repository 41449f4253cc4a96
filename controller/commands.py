"""What brokers ask of the controller."""

from typing import NamedTuple

from ottla.controller.metadata import Position


class CreateTopic(NamedTuple):
    """Takes either the two counts or an assignment, which lists each partition's replicas."""

    name: str
    topic_id: bytes
    """Chosen by the sender, so that a repeat of the command is recognised."""
    partition_count: int
    replication_factor: int
    assignment: tuple[tuple[int, ...], ...] | None
    config: dict[str, str]
    validate_only: bool


class CreatePartitions(NamedTuple):
    name: str
    total_count: int
    assignment: tuple[tuple[int, ...], ...] | None
    validate_only: bool


class DeleteTopic(NamedTuple):
    topic_id: bytes


class AlterConfig(NamedTuple):
    """A value of None removes that setting. With `replace`, so does leaving it out."""

    entity_type: str
    name: str
    changes: dict[str, str | None]
    replace: bool


class AllocateProducerIds(NamedTuple):
    broker_id: int
    block_size: int


Command = CreateTopic | CreatePartitions | DeleteTopic | AlterConfig | AllocateProducerIds


class Outcome(NamedTuple):
    """A command's success: metadata at `position` shows it."""

    position: Position
    first_producer_id: int = -1
