"""What each page shows, as JSON. These block, and run in threads."""

import time
from collections import defaultdict
from collections.abc import Mapping

from ottla import __version__
from ottla._client import access, cluster, configs, groups
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import (
    ClientError,
    DeniedError,
    LoginError,
    NotFoundError,
    UnavailableError,
)
from ottla._client.lag import LagMeter
from ottla._client.offsets import LATEST, Offsets, Place, offsets_at
from ottla.console import browsing, exposition
from ottla.console.link import BrokerLink
from ottla.console.viewer import Viewer
from ottla.controller.store.validation import validate_path
from ottla.protocol.security.acls import Operation

Query = Mapping[str, str]

_PAGE_PATIENCE_S = 20
_SCRAPE_PATIENCE_S = 3


class Views:
    def __init__(self, link: BrokerLink, viewer: Viewer, node_id: int) -> None:
        self._link = link
        self._viewer = viewer
        self._node_id = node_id

    def session(self, _: Query) -> object:
        return {"version": __version__, "broker": self._node_id, "user": self._viewer.user}

    def cluster(self, _: Query) -> object:
        return self._viewer.shared("cluster", self._read_cluster, _PAGE_PATIENCE_S)

    def groups(self, _: Query) -> object:
        def read(client: Client, meter: LagMeter) -> object:
            found = groups.describe_all(client, meter)
            return {"time": time.time(), "groups": found}

        return self._viewer.shared("groups", read, _PAGE_PATIENCE_S)

    def topic(self, query: Query) -> object:
        name = query.get("name", "")
        with self._viewer.client() as client:
            partitions = cluster.with_offsets(client, cluster.partitions(client, [name]))
            read_at = time.time()
            try:
                settings = configs.describe(client, configs.Resource(configs.TOPIC, name))
            except (DeniedError, UnavailableError):
                settings = None
        return {"time": read_at, "partitions": partitions, "settings": settings}

    def records(self, query: Query) -> object:
        topic, text = query.get("topic", ""), query.get("text", "")
        with self._viewer.client() as client:
            only = [_number(query["partition"])] if query.get("partition") else None
            partitions = client.partitions(topic, only)
            if "after" in query:
                return browsing.newer(client, partitions, text, _offsets(topic, query["after"]))
            if "before" in query:
                return browsing.older(client, partitions, text, _offsets(topic, query["before"]))
            until = Place(_number(query["until"]) if query.get("until") else LATEST)
            return browsing.older(client, partitions, text, until)

    def tree(self, query: Query) -> object:
        # The tree names everything, so it is for those who could grant themselves everything.
        if self._viewer.user is not None:
            with self._viewer.client() as client:
                if not access.may_on_cluster(client, Operation.ALTER):
                    raise DeniedError("The tree is for users with Alter on the cluster.")
        validate_path(path := query.get("path", "/"))
        if (node := self._link.ask("znode", path)) is None:
            raise NotFoundError(f"There is no node {path}.")
        return node

    def metrics(self) -> bytes:
        def read_groups(client: Client, meter: LagMeter) -> list[groups.Group]:
            return groups.describe_all(client, meter, self._node_id)

        def read_names(client: Client, _: LagMeter) -> set[str | None]:
            return {topic.name for topic in client.metadata(None).topics}

        visible = None
        if self._viewer.user is not None:
            with self._viewer.client() as client:
                if not access.may_on_cluster(client, Operation.DESCRIBE):
                    raise DeniedError("The metrics are for users with Describe on the cluster.")
            # Shared, as the broker describes every partition to answer this.
            visible = self._viewer.shared("topic names", read_names, _PAGE_PATIENCE_S)
        snapshot = self._link.ask("snapshot")
        if visible is not None:
            snapshot["topics"] = {n: each for n, each in snapshot["topics"].items() if n in visible}
        try:
            found = self._viewer.shared("own groups", read_groups, _SCRAPE_PATIENCE_S)
        except LoginError:
            raise
        except ClientError:
            found = None
        return exposition.render(snapshot, found)

    def _read_cluster(self, client: Client, _: LagMeter) -> object:
        found = cluster.describe(client)
        names = [each.name for each in found.partitions]
        ends = offsets_at(client, names, LATEST, partial=True)
        read_at, own = time.time(), self._link.ask("snapshot")["topics"]
        written = defaultdict[str, list[int | None]](list)
        for name in names:
            written[name.topic].append(ends.get(name))
        topics = [
            topic._asdict()
            | {key: own.get(topic.name, {}).get(key, 0) for key in ("bytes_in", "bytes_out")}
            | {"written": _sum(written[topic.name])}
            for topic in found.topics
        ]
        return {"time": read_at, "id": found.cluster_id, "brokers": found.brokers, "topics": topics}


def _sum(offsets: list[int | None]) -> int | None:
    return None if None in offsets else sum(filter(None, offsets))


def _number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise ClientError(f"{text!r} is not a number.")
    return int(text)


def _offsets(topic: str, text: str) -> Offsets:
    """From PARTITION:OFFSET,..."""
    pairs = [each.partition(":") for each in text.split(",") if each]
    return {TopicPartition(topic, _number(index)): _number(at) for index, _, at in pairs}
