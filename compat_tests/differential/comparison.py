"""Makes two brokers' messages comparable: their ids are paired, and their times left out."""

import copy
from collections import defaultdict

from compat_tests.differential.generator import Batch
from harness.requests import batches
from ottla.protocol.schema import Struct

_KIND_OF_ID = {
    "topic_id": "topic",
    "producer_id": "producer",
    "producer_id_filters": "producer",
    "v3_and_below_producer_id": "producer",
    "member_id": "member",
    "leader": "member",
    "session_id": "session",
    "client_instance_id": "client",
    "subscription_id": "subscription",
}
_NOT_IDS = (bytes(16), -1, "", None)
_LOCAL = {"throttle_time_ms", "cluster_id", "log_dir", "total_bytes", "usable_bytes"}
_WORDS = {"error_message", "batch_index_error_message", "documentation"}
_WORDS |= {"acknowledge_error_message", "status_detail"}
_TIMES = {"timestamp", "log_append_time_ms", "last_timestamp", "transaction_start_time_ms"}
# A recompressed batch has another size in Java.
_SIZES = {"port", "partition_size"}
_NAMES = ("name", "topic", "group_id", "transactional_id")
_LISTINGS = {3, 16, 35, 43, 46, 48, 66, 74, 75}
_LISTED_BY = (*_NAMES, "resource_name")
_SORTED_BY = (*_LISTED_BY, "topic_name", "topic_id", "key", "member_id", "api_key", "producer_id")
_SORTED_BY += ("partition_index", "partition", "partition_id", "index", "entity", "entity_type")
_SORTED_BY += ("subtopology_id", "status_code")


class Ids:
    """Pairs each id that Kafka gave out with the one that ottla gave in the same place."""

    def __init__(self):
        self._theirs = defaultdict(dict)
        self._ours = defaultdict(dict)

    def pair(self, ours, theirs):
        """Takes the two replies to one request."""
        for row in ours.FIELDS:
            one, other = getattr(ours, row.name), getattr(theirs, row.name)
            kind = _KIND_OF_ID.get(row.name)
            if kind and not row.is_array:
                is_new = one not in self._theirs[kind] and other not in self._ours[kind]
                is_id = one not in _NOT_IDS and other not in _NOT_IDS
                if (
                    is_new
                    and is_id
                    and (kind not in ("session", "subscription") or (one and other))
                ):
                    self._theirs[kind][one], self._ours[kind][other] = other, one
            elif row.is_array and not isinstance(row.kind, str) and one and other:
                # Of several, only one can be new, so the rest are paired already.
                for left in one:
                    for right in other:
                        if all(
                            getattr(left, n, 0) == getattr(right, n, 0) for n in _NAMES
                        ) and self._both_new(left, right):
                            self.pair(left, right)

    def _both_new(self, left, right):
        return not hasattr(left, "member_id") or (
            left.member_id not in self._theirs["member"]
            and right.member_id not in self._ours["member"]
        )

    def request_for(self, value, is_kafka, name=None):
        """A copy with that broker's ids, and its batches built."""
        table = self._theirs if is_kafka else defaultdict(dict)
        if isinstance(value, list):
            return [self.request_for(item, is_kafka, name) for item in value]
        if isinstance(value, Batch):
            return value.build(lambda ours: table["producer"].get(ours, ours))
        if not isinstance(value, Struct):
            return table[_KIND_OF_ID[name]].get(value, value) if name in _KIND_OF_ID else value
        result = copy.copy(value)
        for row in value.FIELDS:
            setattr(
                result, row.name, self.request_for(getattr(value, row.name), is_kafka, row.name)
            )
        return result

    def as_ours(self, kind, theirs):
        return self._ours[kind].get(theirs, theirs)


class Normalizer:
    def __init__(self, world, api_key, version, translate):
        self._world = world
        self._is_listing = api_key in _LISTINGS
        self._version = version
        self._translate = translate

    def plain(self, value, name=None):
        if isinstance(value, list):
            items = [self.plain(item, name) for item in value if self._is_own(item)]
            return sorted(_regrouped(items), key=_sort_key)
        if isinstance(value, Struct):
            rows = (row for row in value.FIELDS if row.exists_in(self._version))
            names = [row.name for row in rows if row.name not in _LOCAL | _WORDS]
            fields = {name: self.plain(getattr(value, name), name) for name in names}
            if fields.get("timestamp") == "now":
                del fields["offset"]  # Which of two writes was later depends on the clock.
            return fields
        if name == "records":
            return value if value is None else list(map(self._batch, batches.parse(bytes(value))))
        if name in _KIND_OF_ID:
            return self._translate(_KIND_OF_ID[name], value)
        if name in _SIZES:
            return value > 0
        if name in _TIMES:
            return self._time(value)
        return bytes(value) if isinstance(value, memoryview) else value

    def _is_own(self, item):
        """Listings also show what earlier episodes left."""
        if not self._is_listing or not isinstance(item, Struct):
            return True
        names = [part.entity_name for part in getattr(item, "entity", ())]
        names += [getattr(item, name) for name in _LISTED_BY if hasattr(item, name)]
        return not any(
            name and name.startswith(("e-", "__")) and not name.startswith(self._world.prefix)
            for name in names
        )

    def _time(self, at_ms):
        return "now" if self._world.began_ms <= at_ms < self._world.began_ms + 3_600_000 else at_ms

    def _batch(self, batch):
        records = [
            (r.offset, r.key, r.value, self._time(r.timestamp), r.headers) for r in batch.records
        ]
        producer = self._translate("producer", batch.producer_id), batch.producer_epoch
        return {
            "offsets": (batch.base_offset, batch.last_offset_delta, batch.leader_epoch),
            "attributes": batch.attributes,
            "producer": (*producer, batch.base_sequence),
            "max_timestamp": self._time(batch.max_timestamp),
            "contents": tuple(records),
        }


def _regrouped(items):
    """One entry for each topic that has partitions, and one for each thing that is said."""
    topics, others = {}, {}
    for item in items:
        lists = (
            [key for key, value in item.items() if isinstance(value, list)]
            if isinstance(item, dict)
            else []
        )
        if len(lists) == 1 and len(item) == 2 and "entity" not in item:
            [about], [inner] = item.keys() - lists, lists
            known = topics.setdefault(item[about], {about: item[about], inner: []})
            known[inner] = sorted(_regrouped(known[inner] + item[inner]), key=_sort_key)
        else:
            others[repr(item)] = item
    return [*(topic for topic in topics.values() if [] not in topic.values()), *others.values()]


def _sort_key(item):
    if isinstance(item, dict):
        return repr([item[name] for name in _SORTED_BY if name in item]), repr(item)
    return repr(item), ""


def differences(ours, theirs, path=""):
    """Yields (path, ours, theirs). Where the error codes differ, the rest is bound to."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        names = [n for n in ours if n.endswith("error_code") and ours[n] != theirs.get(n)]
        for name in names or {**ours, **theirs}:
            yield from differences(ours.get(name), theirs.get(name), f"{path}.{name}".lstrip("."))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from differences(one, other, path)
    elif ours != theirs:
        yield path, ours, theirs
