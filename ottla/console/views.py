"""What each page shows, as JSON. These block, and run in threads."""

import time
from collections import defaultdict
from typing import Any

from ottla import __version__
from ottla._client import access, cluster, configs, groups, open_transactions
from ottla._client.client import Client, TopicPartition
from ottla._client.cluster import Broker
from ottla._client.connection import Address
from ottla._client.errors import (
    ClientError,
    DeniedError,
    LoginError,
    NotFoundError,
    UnavailableError,
)
from ottla._client.lag import LagMeter
from ottla._client.offsets import LATEST, offsets_at
from ottla.console import browsing, contents, exposition, subjects
from ottla.console.decoding import Decoding
from ottla.console.link import BrokerLink
from ottla.console.searches import Query, number, read_search
from ottla.console.viewer import Viewer
from ottla.controller.store.validation import validate_path
from ottla.protocol.security.acls import Operation

_PAGE_PATIENCE_S = 20
_SCRAPE_PATIENCE_S = 3


class Views:
    def __init__(self, link: BrokerLink, viewer: Viewer, entrance: dict[str, Any]) -> None:
        self._link = link
        self._viewer = viewer
        self._entrance = entrance
        self._node_id: int = entrance["node_id"]

    def session(self, _: Query) -> object:
        return {
            "version": __version__,
            "broker": self._node_id,
            "address": str(Address(*self._entrance["advertised"])),
            "user": self._viewer.user,
            "has_actions": self._entrance["has_actions"],
            "has_registry": self._viewer.registry is not None,
        }

    def cluster(self, _: Query) -> object:
        return self._viewer.shared("cluster", self._read_cluster, _PAGE_PATIENCE_S)

    def groups(self, _: Query) -> object:
        def read(client: Client, meter: LagMeter) -> object:
            found = groups.describe_all(client, meter)
            is_whole = not groups.are_some_offline(client)
            return {"time": time.time(), "groups": found, "is_whole": is_whole}

        return self._viewer.shared("groups", read, _PAGE_PATIENCE_S)

    def group_settings(self, query: Query) -> object:
        resource = configs.Resource(configs.GROUP, query.get("name", ""))
        with self._viewer.client() as client:
            try:
                return {"settings": configs.describe(client, resource)}
            except (DeniedError, UnavailableError):
                return {"settings": None}

    def topic(self, query: Query) -> object:
        name = query.get("name", "")
        with self._viewer.client() as client:
            [found] = client.topics([name])
            partitions = cluster.with_offsets(client, cluster.partitions_of(found))
            read_at = time.time()
            try:
                settings = configs.describe(client, configs.Resource(configs.TOPIC, name))
            except (DeniedError, UnavailableError):
                settings = None
        return {
            "time": read_at,
            "partitions": partitions,
            "settings": settings,
            "is_internal": found.is_internal,
        }

    def records(self, query: Query) -> object:
        with self._viewer.client() as client:
            return browsing.page(client, read_search(client, query, self._viewer.registry), query)

    def tail(self, query: Query) -> object:
        with self._viewer.client() as client:
            return browsing.tail(client, read_search(client, query, self._viewer.registry), query)

    def record(self, query: Query) -> object:
        partition = TopicPartition(query.get("topic", ""), number(query.get("partition", "")))
        offset, committed = number(query.get("offset", "")), not query.get("uncommitted")
        with self._viewer.client() as client:
            record = browsing.record_at(client, partition, offset, committed)
        decoding = Decoding(self._viewer.registry, partition.topic)
        brief = contents.in_brief(partition, record, decoding)
        return contents.in_full(partition, record, decoding) | {"brief": brief}

    def subjects(self, _: Query) -> object:
        return subjects.listed(self._viewer)

    def subject(self, query: Query) -> object:
        return subjects.described(self._viewer, query)

    def transactions(self, query: Query) -> object:
        """Of one topic, only if some hold its readers back."""

        def read(client: Client, _: LagMeter) -> object:
            names = [each.name for each in cluster.partitions(client, None)]
            holds = open_transactions.holds(client, names)
            return {"holds": holds, "transactions": open_transactions.listed(client)}

        if "topic" not in query:
            return self._viewer.shared("transactions", read, _PAGE_PATIENCE_S)
        with self._viewer.client() as client:
            holds = open_transactions.holds(client, client.partitions(query["topic"]))
            return {
                "holds": holds,
                "transactions": holds and open_transactions.listed(client),
            }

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

        visible, may_see_clients = None, True
        if self._viewer.user is not None:
            with self._viewer.client() as client:
                if not access.may_on_cluster(client, Operation.DESCRIBE):
                    raise DeniedError("The metrics are for users with Describe on the cluster.")
                # Their labels can name any topic, and so can what this permission lists.
                may_see_clients = access.may_on_cluster(client, Operation.DESCRIBE_CONFIGS)
            # Shared, as the broker describes every partition to answer this.
            visible = self._viewer.shared("topic names", read_names, _PAGE_PATIENCE_S)
        snapshot = self._link.ask("snapshot")
        snapshot["clients"] = self._link.ask("client metrics")
        if not may_see_clients:
            snapshot["clients"]["pushed"] = []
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
            | {"written": sum(filter(None, written[topic.name]))}
            | {"uncounted": written[topic.name].count(None)}
            for topic in found.topics
        ]
        brokers = self._with_absent(found.brokers)
        return {"time": read_at, "id": found.cluster_id, "brokers": brokers, "topics": topics}

    def _with_absent(self, listed: list[Broker]) -> list[dict[str, Any]]:
        """Kafka's protocol does not tell of a broker that is down and holds no replica."""
        epochs = {int(node_id): epoch for node_id, epoch in self._link.ask("members").items()}
        brokers = {each: Broker(each, None, None, False, 0, 0, None, None) for each in epochs}
        brokers |= {each.id: each for each in listed}
        return [brokers[each]._asdict() | {"epoch": epochs.get(each)} for each in sorted(brokers)]
