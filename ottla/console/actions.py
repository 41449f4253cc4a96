"""What the console can change. It does so as the user's own client, so the ACLs hold."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from ottla._client import configs, groups, reading, topics
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.offsets import locate, refuse_time_as_offset
from ottla._client.places import END
from ottla._client.writing import Writer
from ottla.console.browsing import record_at
from ottla.console.searches import number, place
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records.record import Record

T = TypeVar("T")

# The lower these are, the sooner records go.
_RETENTION_LIMITS = {
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
}
_SETTINGS_THAT_DELETE = _RETENTION_LIMITS | {"cleanup.policy", "unclean.leader.election.enable"}


class UnconfirmedError(ClientError):
    """Its text says what would be lost."""


class Form:
    """The fields of one request."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def get(self, name: str, kind: type[T]) -> T:
        if not isinstance(value := self._fields.get(name), kind):
            raise ClientError(f"The request has no valid {name}.")
        return value

    def text(self, name: str) -> str:
        return self.get(name, str) if name in self._fields else ""

    def number(self, name: str) -> int | None:
        return number(text) if (text := self.text(name).strip()) else None

    def pairs(self, name: str) -> list[tuple[str, str]]:
        """From lines of name=value."""
        pairs = []
        for line in filter(str.strip, self.text(name).split("\n")):
            key, equals, value = line.partition("=")
            if not equals or not key.strip():
                raise ClientError(f"In the {name}, {line!r} is not name=value.")
            pairs.append((key.strip(), value.strip()))
        return pairs

    def is_set(self, name: str) -> bool:
        return self._fields.get(name) is True

    def confirm(self, loss: str) -> None:
        if not self.is_set("confirmed"):
            raise UnconfirmedError(loss)


def create_topic(client: Client, form: Form) -> object:
    name = form.text("topic").strip()
    counts = [form.number(each) for each in ("partitions", "replicas")]
    partitions, replicas = (topics.BROKERS_DEFAULT if each is None else each for each in counts)
    try:
        topics.create(client, name, partitions, replicas, dict(form.pairs("settings")))
    except ClientError as error:
        if error.code == ErrorCode.TOPIC_ALREADY_EXISTS:
            raise ClientError(f"There is a topic {name!r} already.") from None
        raise
    return {"topic": name}


def configure_topic(client: Client, form: Form) -> object:
    """An empty value takes a setting back to its default."""
    resource = configs.Resource(configs.TOPIC, _users_topic(client, form))
    name, value = form.text("name").strip(), form.text("value").strip() or None
    if name in _SETTINGS_THAT_DELETE:
        old = {each.name: each.value for each in configs.describe(client, resource)}[name]
        if value != old and not (name in _RETENTION_LIMITS and _keeps_more(old, value)):
            form.confirm(
                f"Changing {name} from {old} to {value or 'its default'} "
                f"may delete records of {resource.name} for good."
            )
    configs.alter(client, resource, {name: value})
    return {}


def _keeps_more(old: str | None, new: str | None) -> bool:
    if new == "-1":
        return True
    try:
        return 0 <= int(old or "") < int(new or "")
    except ValueError:
        return False


def _users_topic(client: Client, form: Form) -> str:
    if client.topics([name := form.text("topic")])[0].is_internal:
        raise ClientError(f"The brokers keep their own state in {name}, so it is left alone here.")
    return name


def delete_topic(client: Client, form: Form) -> object:
    name = _users_topic(client, form)
    form.confirm(f"This deletes {name} with all its records, for good.")
    topics.delete(client, name)
    return {}


def write_record(client: Client, form: Form) -> object:
    headers = tuple((name.encode(), value.encode()) for name, value in form.pairs("headers"))
    value = None if form.is_set("tombstone") else form.text("value").encode()
    key = form.text("key")
    try:
        data = bytes.fromhex(key.removeprefix("0x")) if form.is_set("hex_key") else key.encode()
    except ValueError:
        raise ClientError(f"The key {key!r} is not hex, such as 00ff.") from None
    record = Record(0, 0, data or None, value, headers)
    return _write(client, form, record, form.number("partition"))


def resend_record(client: Client, form: Form) -> object:
    """The bytes never pass through the browser, so they stay exactly as they are."""
    source = TopicPartition(form.text("source"), form.get("source_partition", int))
    record = record_at(client, source, form.get("offset", int), not form.is_set("uncommitted"))
    partition = form.number("partition")
    if partition is None and form.text("topic").strip() == source.topic:
        partition = source.partition
    return _write(client, form, record, partition)


def _write(client: Client, form: Form, record: Record, partition: int | None) -> object:
    topic = form.text("topic").strip()
    # A writer would create a topic whose name is mistyped.
    client.partitions(topic, None if partition is None else [partition])
    if record.key is not None and configs.may_be_compacted(client, topic):
        effect = "deletes" if record.value is None else "replaces"
        form.confirm(f"In a compacted topic, this {effect} the present value of that key.")
    writer = Writer(client, topic)
    writer.add(record._replace(timestamp=time.time_ns() // 1_000_000), partition)
    writer.flush()
    assert writer.last_written is not None
    partition, offset = writer.last_written
    return {"topic": topic, "partition": partition, "offset": offset}


def preview_move(client: Client, form: Form) -> object:
    roster = _stopped_group(client, form.text("group"))
    if not form.text("to").strip():
        raise ClientError("Say where the group is to go.")
    target, only = place(form.text("to"), END), form.number("partition")
    names = {form.text("topic")} if form.text("topic") else roster.topics
    chosen = [
        p for name in names for p in client.partitions(name, None if only is None else [only])
    ]
    offsets = locate(client, chosen, target)
    refuse_time_as_offset(target, offsets)
    remark = reading.disorder(client, offsets, target)
    return {
        "moves": groups.moves(roster, offsets),
        "remark": remark and f"{remark} They will be read too.",
    }


def move_group(client: Client, form: Form) -> object:
    """Commits the offsets of a preview, unless the group has moved since."""
    roster, offsets = _stopped_group(client, name := form.text("group")), {}
    for fields in form.get("moves", list):
        move = Form(fields if isinstance(fields, dict) else {})
        partition = TopicPartition(move.get("topic", str), move.get("partition", int))
        offsets[partition] = move.get("new_offset", int)
        if roster.offsets.get(partition) != fields.get("old_offset"):
            raise ClientError(f"Group {name!r} has moved since the preview. Preview it again.")
    form.confirm(f"This overwrites the offsets of group {name!r}.")
    groups.move(client, name, offsets, roster.is_share)
    return {}


def configure_group(client: Client, form: Form) -> object:
    """An empty value takes a setting back to its default."""
    values = {form.text("name").strip(): form.text("value").strip() or None}
    configs.alter(client, configs.Resource(configs.GROUP, form.text("group")), values)
    return {}


def _stopped_group(client: Client, name: str) -> groups.Roster:
    if not (roster := groups.roster(client, name)).exists:
        raise groups.unknown_group(client, name)
    groups.require_stopped(name, roster)
    return roster


ACTIONS: dict[str, Callable[[Client, Form], object]] = {
    each.__name__: each
    for each in (
        create_topic,
        configure_topic,
        delete_topic,
        write_record,
        resend_record,
        preview_move,
        move_group,
        configure_group,
    )
}
