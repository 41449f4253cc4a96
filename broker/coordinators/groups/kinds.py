"""How share groups and Streams groups plug into a shard, which imports each on first use.

A kind of group is a package beside this file. Its `kind` module subclasses `Kind`, whose instance
holds the rules for one shard: a handler gets it with `shard.kinds.of(ShareKind)`. Its groups
subclass `PluggedGroup`, and lie in `shard.groups` with the others, so they are listed, limited,
expired and deleted as those are. A kind changes a group only by writing records.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from ottla.broker.coordinators.groups import records
from ottla.broker.coordinators.groups.classic.group import GroupState, group_size
from ottla.broker.coordinators.groups.environment import Environment
from ottla.broker.coordinators.groups.offsets.table import Offsets
from ottla.broker.coordinators.groups.records import PluggedKey, PluggedValue, Record
from ottla.broker.coordinators.runtime.room import weigh

_RECORD_TYPES = {"share": range(10, 16), "streams": range(17, 24)}
_RECORD_BYTES = 800


class PluggedGroup:
    TYPE: ClassVar[str]
    """As ListGroups gives it."""
    HAS_OFFSETS: ClassVar[bool] = True
    """Without, it never expires, and its id never passes to a classic group."""

    members: Mapping[str, Any]
    is_consumer_group = True

    def __init__(self, group_id: str) -> None:
        self.group_id = group_id
        self.protocol_type = self.TYPE
        self.state_timestamp_ms: int | None = None
        """When the last member left, if that is known. No offset expires sooner than from then."""
        self.size = group_size(group_id)
        """About how many bytes it holds."""
        self._sizes: dict[tuple[type, str], int] = {}

    @property
    def state(self) -> GroupState:
        raise NotImplementedError

    def replay(self, key: Any, value: Any) -> None:
        """Takes the keys in any order, since compaction leaves only the last record of each."""
        raise NotImplementedError

    def tombstones(self) -> list[Record]:
        """For all of its records, with that of its kind's GROUP_KEY last."""
        raise NotImplementedError

    def may_be_reading(self, topic: str) -> bool:
        """If so, its offsets for that topic neither expire nor can be deleted."""
        return False

    def admit_commit(
        self,
        member_id: str,
        epoch: int,
        offsets: Offsets,
        knows_member_epochs: bool,
        is_transactional: bool,
    ) -> None:
        """Raises KafkaError unless these may be committed, by a member or by anyone else."""
        raise NotImplementedError

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        """Raises KafkaError unless its offsets may be read."""
        raise NotImplementedError

    def count(self, key: PluggedKey, value: PluggedValue | None) -> None:
        name = getattr(key, "member_id", "")
        self.size -= self._sizes.pop((type(key), name), 0)
        if value is not None:
            size = self._sizes[type(key), name] = _RECORD_BYTES + 2 * weigh(name) + weigh(value)
            self.size += size


class Host(NamedTuple):
    """What a shard lends to a kind."""

    environment: Environment
    groups: Mapping[str, Any]
    """Those of every kind."""
    write: Callable[[Sequence[Record]], None]
    """Appends one batch and replays it, or raises KafkaError.

    Any record makes its group, in place of one of another kind. The batch that takes over an empty
    classic group starts with that group's `tombstones()`, and its offsets stay.
    """


class Kind:
    GROUP: ClassVar[type[PluggedGroup]]
    GROUP_KEY: ClassVar[type[PluggedKey]]
    """The key whose tombstone ends a group."""
    RECORDS: ClassVar[Mapping[int, tuple[type[PluggedKey], type[PluggedValue], int]]]
    """By Kafka's number for the type of record: key, value, and the version that is written."""

    def __init_subclass__(cls) -> None:
        records.TYPES.update(cls.RECORDS)
        _KIND_BY_KEY.update({key: cls for key, _, _ in cls.RECORDS.values()})

    def __init__(self, host: Host) -> None:
        self.host = host

    def resume(self, group: Any) -> None:
        """Gives the members of a group that was just loaded their whole timeouts."""
        raise NotImplementedError


_KIND_BY_KEY: dict[type[PluggedKey], type[Kind]] = {}
_KindT = TypeVar("_KindT", bound=Kind)


def kind_of(key: PluggedKey) -> type[Kind]:
    return _KIND_BY_KEY[type(key)]


def decode_plugged(key: bytes, value: bytes | None) -> Record | None:
    """For a record whose kind may not be imported yet."""
    for package, record_types in _RECORD_TYPES.items():
        if int.from_bytes(key[:2]) in record_types:
            importlib.import_module(f"{__package__}.{package}.kind")
    return records.from_raw(key, value)


class Kinds:
    """Those that one shard has met."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._kinds: dict[type[Kind], Any] = {}

    def of(self, kind: type[_KindT]) -> _KindT:
        if kind not in self._kinds:
            self._kinds[kind] = kind(self._host)
        found: _KindT = self._kinds[kind]
        return found

    def resume(self, group: PluggedGroup) -> None:
        kind = next(each for each in _KIND_BY_KEY.values() if isinstance(group, each.GROUP))
        self.of(kind).resume(group)
