"""Brokers for one test."""

import contextlib
import functools
import importlib
import itertools
import pkgutil
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from ottla._client import configs, groups, topics
from ottla._client.client import TopicPartition
from ottla._client.offsets import Offsets
from ottla._launcher import MAX_BROKERS
from ottla.protocol import messages, schema
from ottla.protocol.errors import ErrorCode
from ottla.protocol.security import acls
from ottla.protocol.security.client import PLAINTEXT, SECURITY_PROTOCOLS, client_security
from ottla.testing import _admin, _records
from ottla.testing._aio import AsyncCluster
from ottla.testing._client import Session
from ottla.testing._config import Config, as_text, broker_settings
from ottla.testing._errors import PATIENCE_S, ClusterError, wait_for
from ottla.testing._faults import Fault, Rule, Rules, require_known
from ottla.testing._journal import Request, mark_journal, read_journal
from ottla.testing._process import HEAL, ISOLATE, ForkedBroker
from ottla.testing._records import Record
from ottla.testing._registry import RegistryProcess

if TYPE_CHECKING:
    from ottla.testing._security import Security

P = ParamSpec("P")
T = TypeVar("T")

_ADMIN = "admin"
_LIBRARIES = {"librdkafka", "java", "kafka-python"}
_ISOLATED = "Isolated from the cluster."


def _between_outages(
    method: Callable[Concatenate["Cluster", P], T],
) -> Callable[Concatenate["Cluster", P], T]:
    @functools.wraps(method)
    def locked(cluster: "Cluster", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with cluster._outage_lock:
            return method(cluster, *arguments, **keywords)

    return locked


class Cluster:
    """Real broker processes on free loopback ports, for as long as the `with` block lasts.

    Their ids are 1 to `brokers`. `config` holds settings for each, under Kafka's names.
    With a `security` protocol, ACLs are on: "admin" may do anything, and the `users` nothing yet.
    """

    def __init__(
        self,
        brokers: int = 1,
        config: Config | None = None,
        *,
        security: str = "PLAINTEXT",
        users: Iterable[str] = (),
    ) -> None:
        require_known(security, set(SECURITY_PROTOCOLS), "security protocol")
        self._protocol, self._users = security, tuple(users)
        if isinstance(users, str) or not all(re.fullmatch(r"[\w.-]+", u) for u in self._users):
            raise ValueError("users is a list of names, of letters, digits, '.', '_' and '-'.")
        if self._users and security == "PLAINTEXT":
            raise ValueError('Users need a way to log in, such as security="SASL_SSL".')
        self._security: Security | None = None
        self._own_security = PLAINTEXT
        if not 1 <= brokers <= MAX_BROKERS:
            raise ValueError(f"A cluster has 1 to {MAX_BROKERS} brokers, not {brokers}.")
        self.broker_ids = tuple(range(1, brokers + 1))
        self._settings = broker_settings(brokers, config)
        self._brokers: dict[int, ForkedBroker] = {}
        self._registry: RegistryProcess | None = None
        self._open_folder: Path | None = None
        self._fault_numbers = itertools.count()
        self._journal_start = 0
        self._outage_lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        """A sweep holds it while it has a broker down, which the kit's own calls then sit out."""

    def __enter__(self) -> Self:
        if self._open_folder is not None:
            raise ClusterError("The cluster is already running.")
        folder = self._open_folder = Path(tempfile.mkdtemp(prefix="ottla-test-"))
        settings = self._settings | {"metadata.store.path": str(folder / "metadata.db")}
        try:
            if self._protocol != "PLAINTEXT":
                from ottla.testing._security import Security

                self._security = Security(folder / "secrets", self._protocol, _ADMIN, self._users)
                settings = self._security.broker_settings() | settings
                offered = settings.get("sasl.enabled.mechanisms", "PLAIN").partition(",")[0]
                own = self._security.client_settings(_ADMIN, offered.strip(), "java")
                self._own_security = client_security(own)
            self._registry = RegistryProcess(folder / "registry.log", settings, self._protocol)
            settings = {"schema.registry.url": self._registry.url} | settings
            for node_id in self.broker_ids:
                self._brokers[node_id] = ForkedBroker(node_id, folder, settings, self._protocol)
            self.start(*self.broker_ids)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._registry is not None:
            self._registry.close()
        while self._brokers:
            self._brokers.popitem()[1].close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._open_folder, self._journal_start = None, 0

    @property
    def aio(self) -> AsyncCluster:
        """The methods that block, to be awaited under asyncio or trio."""
        return AsyncCluster(self)

    @property
    def bootstrap_servers(self) -> str:
        return ",".join(map(self.address, self.broker_ids))

    @property
    def schema_registry_url(self) -> str:
        """That of the cluster's schema registry, which starts when this is first read."""
        addresses = [self.address(each) for each in self.broker_ids]
        assert self._registry is not None
        self._registry.start(addresses)
        return self._registry.url

    def address(self, broker_id: int) -> str:
        return str(self._broker(broker_id).address)

    def log(self, broker_id: int) -> str:
        """What the broker has logged, over all its starts."""
        return self._broker(broker_id).log()

    # Security

    def client_settings(
        self, user: str = _ADMIN, mechanism: str = "SCRAM-SHA-256", library: str = "librdkafka"
    ) -> dict[str, Any]:
        """All that a client needs to connect, for "librdkafka", "java" or "kafka-python"."""
        require_known(library, _LIBRARIES, "library")
        settings = {"bootstrap.servers": self.bootstrap_servers}
        if self._security is not None:
            settings |= self._security.client_settings(user, mechanism, library)
        if library == "kafka-python":
            return {name.replace(".", "_"): value for name, value in settings.items()}
        return settings

    def token(self, user: str = _ADMIN, lifetime_s: float = 3600) -> str:
        """For OAUTHBEARER. The user can be anyone."""
        if self._security is None:
            raise ClusterError('Tokens need a running cluster with security="SASL_SSL".')
        return self._security.issuer.token(user, lifetime_s)

    def allow(
        self,
        user: str,
        *operations: str,
        topic: str | None = None,
        group: str | None = None,
        transactional_id: str | None = None,
        prefixed: bool = False,
    ) -> None:
        """Allows operations such as "Read" on each resource named, or else on the cluster."""
        known = {each.label: each for each in acls.Operation if each > acls.Operation.ANY}
        for label in operations or [""]:
            require_known(label, set(known), "operation")
        kinds = acls.ResourceType
        named = {kinds.TOPIC: topic, kinds.GROUP: group, kinds.TRANSACTIONAL_ID: transactional_id}
        how = acls.PatternType.PREFIXED if prefixed else acls.PatternType.LITERAL
        patterns = [acls.Pattern(kind, n, how) for kind, n in named.items() if n is not None]
        patterns = patterns or [acls.Pattern(kinds.CLUSTER, acls.CLUSTER_NAME)]
        entries = [
            acls.Entry(f"User:{user}", "*", known[label], acls.Permission.ALLOW)
            for label in operations
        ]
        with self._session() as session:
            _admin.add_acls(session, [acls.Acl(p, entry) for p in patterns for entry in entries])

    # Topics and records

    def create_topic(
        self,
        name: str | None = None,
        partitions: int = 1,
        replicas: int | None = None,
        config: Config | None = None,
    ) -> str:
        """Returns the name, once each partition has a leader.

        By default, the name is one that was never used, and there are up to 3 replicas.
        """
        name = f"topic-{secrets.token_hex(6)}" if name is None else name
        replicas = topics.BROKERS_DEFAULT if replicas is None else replicas
        with self._session() as session:
            count, _ = topics.create(session, name, partitions, replicas, as_text(config))
            session.wait_for_leaders(name, range(count), PATIENCE_S)
        return name

    def configure_group(self, group: str, config: Config) -> None:
        """Sets a group's own settings, also before it exists."""
        with self._session() as session:
            configs.alter(session, configs.Resource(configs.GROUP, group), as_text(config))

    def seed(self, topic: str, records: Iterable[Record | bytes | str | None]) -> None:
        """Writes values or Records with acks=all. It creates the topic if there is none."""
        if isinstance(records, str | bytes | Record):
            raise TypeError("Pass a list of records, also if there is only one.")
        if isinstance(records, Mapping):
            raise TypeError("Pass a list of records. A key and its value are Record(value, key).")
        now_ms = time.time_ns() // 1_000_000
        listed = [_records.encoded(each, now_ms) for each in records]
        with self._session() as session:
            if not session.known_partitions(topic):
                self.create_topic(topic, topics.BROKERS_DEFAULT)
            _records.write(session, topic, listed)

    def records(self, topic: str) -> list[Record]:
        """What a `read_committed` consumer would find now, by partition and offset."""
        with self._session() as session:
            session.partition(topic, 0)
        return self.wait_for_records(topic, 0)

    def wait_for_records(
        self, topic: str, count: int = 1, timeout_s: float = PATIENCE_S
    ) -> list[Record]:
        """Returns all of the topic's records, once there are at least that many."""
        __tracebackhide__ = True
        found: list[Record] = []
        positions: Offsets = {}

        def enough() -> list[Record] | None:
            found.extend(_records.read_on(session, topic, positions))
            return found if len(found) >= count else None

        with self._session(timeout_s) as session:
            _admin.wait_for_markers(session, timeout_s)
            wait_for(
                enough, lambda: f"{count} record(s) in {topic}; it has {len(found)}", timeout_s
            )
        return sorted(found, key=lambda record: record.partition or 0)

    def committed_offsets(self, group: str) -> dict[tuple[str, int], int]:
        """By topic and partition. A share group's are its start offsets."""
        with self._session() as session:
            _admin.wait_for_markers(session, PATIENCE_S)
            return {(*at,): offset for at, offset in groups.roster(session, group).offsets.items()}

    def wait_for_commit(self, group: str, topic: str, timeout_s: float = PATIENCE_S) -> None:
        """Waits until the group has committed past every record that the topic has now."""
        __tracebackhide__ = True
        records = [
            (TopicPartition(topic, each.partition or 0), each.offset or 0)
            for each in self.records(topic)
        ]

        def left() -> int:
            committed = groups.roster(session, group).offsets
            return sum(offset >= committed.get(partition, 0) for partition, offset in records)

        with self._session(timeout_s) as session:
            wait_for(
                lambda: not left() or None,
                lambda: f"{group} to commit all of {topic}; {left()} record(s) are left",
                timeout_s,
            )

    # Roles

    def leader(self, topic: str, partition: int = 0, timeout_s: float = PATIENCE_S) -> int:
        """The leader's id. After a fault, it waits for one that is not down, paused or isolated."""
        with self._session(timeout_s) as session:
            session.partition(topic, partition)
            return session.wait_for_leaders(topic, [partition], timeout_s)[0]

    def coordinator(self, key: str, transactional: bool = False) -> int:
        """The id of the broker that coordinates a group, or a transactional id."""
        with self._session() as session:
            failure = f"{key} has no coordinator"
            return session.retrying(lambda: session.coordinator(key, failure, transactional))[1]

    @_between_outages
    def move_leader(self, topic: str, partition: int = 0, to: int | None = None) -> int:
        """Makes another broker the leader, or the one given, and returns its id."""
        with self._session() as session:
            return _admin.move_leader(session, topic, partition, to)

    def wait_in_sync(self, timeout_s: float = PATIENCE_S) -> None:
        """Waits until the replicas on all healthy brokers have caught up."""
        with self._session(timeout_s) as session:
            _admin.wait_in_sync(session, timeout_s)

    # Faults

    @_between_outages
    def kill(self, broker_id: int) -> None:
        """Ends the broker with SIGKILL."""
        self._running(broker_id).kill()

    @_between_outages
    def stop(self, broker_id: int) -> None:
        """Has the broker hand over its partitions and exit."""
        broker = self._running(broker_id)
        broker.ask_to_stop()
        broker.wait(PATIENCE_S)

    @_between_outages
    def start(self, *broker_ids: int) -> None:
        """Starts these, or all that are down, on their old ports and data."""
        down = [node_id for node_id in self.broker_ids if not self._broker(node_id).is_running]
        brokers = [self._broker(node_id) for node_id in dict.fromkeys(broker_ids or down)]
        for broker in brokers:
            if broker.is_running:
                raise ClusterError(f"Broker {broker.node_id} is already running.")
        for broker in brokers:
            broker.launch()
        for broker in brokers:
            broker.wait_ready()
        if len(self.broker_ids) > 1:  # One that is ready lists itself.
            self._wait_listed(brokers)

    @_between_outages
    def pause(self, broker_id: int) -> None:
        """Freezes the broker. Its connections stay open, and nothing is answered."""
        self._running(broker_id).pause()

    @_between_outages
    def resume(self, broker_id: int) -> None:
        broker = self._running(broker_id)
        broker.resume()
        self._wait_listed([broker])

    @_between_outages
    def isolate(self, broker_id: int) -> None:
        """Cuts the broker off from the cluster. Clients reach it, but it serves no partition."""
        broker = self._running(broker_id)
        count = broker.log().count(_ISOLATED)
        broker.send(ISOLATE)
        if broker.is_healthy:
            wait_for(
                lambda: broker.log().count(_ISOLATED) > count or None,
                lambda: f"broker {broker_id} to be isolated",
                PATIENCE_S,
            )
        broker.is_isolated = True
        self._wait_unlisted(broker_id)

    @_between_outages
    def heal(self, *broker_ids: int) -> None:
        """Ends the isolation of these, or of all."""
        brokers = [self._broker(node_id) for node_id in broker_ids or self.broker_ids]
        brokers = [broker for broker in brokers if broker.is_isolated]
        for broker in brokers:
            broker.send(HEAL)
            broker.is_isolated = False
        self._wait_listed(brokers)

    def inject(
        self,
        api: str,
        *,
        error: str | None = None,
        delay_s: float = 0,
        drop: bool = False,
        lose_reply: bool = False,
        times: int | None = 1,
        topic: str | None = None,
        client: str | None = None,
        broker: int | None = None,
    ) -> Fault:
        """Strikes the next `times` requests of that API, or with None all of them.

        After `delay_s`, a request is refused with the `error`; or its connection is closed, with
        `drop` before it is applied and with `lose_reply` after; or else it is served.
        `topic`, `client` (a client id) and `broker` narrow down which requests count.
        """
        require_known(api, _api_names(), "API")
        if error is not None:
            require_known(error, set(ErrorCode.__members__) - {"NONE"}, "error")
        outcomes = bool(error) + drop + lose_reply
        if outcomes > 1 or not (outcomes or delay_s):
            raise ValueError("Give delay_s, one of error, drop and lose_reply, or both.")
        if not delay_s >= 0 or (times is not None and times < 1):
            raise ValueError("delay_s cannot be negative, and times must be 1 or more, or None.")
        if broker is not None:
            self._broker(broker)
        number, code = next(self._fault_numbers), ErrorCode[error or "NONE"]
        rule = Rule(number, api, code, delay_s, drop, lose_reply, times, topic, client, broker)
        rules = Rules(self._folder)
        rules.write([*rules.read(), rule])
        return Fault(rules, rule)

    def requests(
        self, api: str | None = None, *, topic: str | None = None, client: str | None = None
    ) -> list[Request]:
        """What clients have sent, oldest first."""
        if api is not None:
            require_known(api, _api_names(), "API")
        return [
            request
            for request in read_journal(self._folder, self._journal_start)
            if api in (None, request.api)
            and topic in (None, *request.topics)
            and client in (None, request.client)
        ]

    def _begin_test(self) -> None:
        """Undoes the faults of the tests that had this cluster before, and hides their requests."""
        Rules(self._folder).write([])
        if not all(broker.is_healthy for broker in self._brokers.values()):
            for broker in self._brokers.values():
                if broker.is_paused:
                    self.resume(broker.node_id)
            self.heal()
            self.start()
            self.wait_in_sync()
        self._journal_start = mark_journal(self._folder)

    @property
    def _folder(self) -> Path:
        if self._open_folder is None:
            raise ClusterError("The cluster is not running. Use it in a `with` block.")
        return self._open_folder

    def _session(self, timeout_s: float = PATIENCE_S) -> Session:
        brokers = [self._broker(node_id) for node_id in self.broker_ids]
        return Session(brokers, self._own_security, self._outage_lock, timeout_s)

    def _broker(self, broker_id: int) -> ForkedBroker:
        if self._folder and broker_id not in self._brokers:
            raise ValueError(f"There is no broker {broker_id!r}. The ids are {self.broker_ids}.")
        return self._brokers[broker_id]

    def _running(self, broker_id: int) -> ForkedBroker:
        if not (broker := self._broker(broker_id)).is_running:
            raise ClusterError(f"Broker {broker_id} is not running.")
        return broker

    def _wait_unlisted(self, broker_id: int) -> None:
        self._wait_for_listings(lambda ids: broker_id not in ids, f"miss broker {broker_id}")

    def _wait_listed(self, brokers: list[ForkedBroker]) -> None:
        if wanted := {broker.node_id for broker in brokers if broker.is_healthy}:
            self._wait_for_listings(wanted.issubset, f"list broker(s) {sorted(wanted)}")

    def _wait_for_listings(self, is_right: Callable[[set[int]], bool], what: str) -> None:
        def are_right() -> bool | None:
            views = session.views([]) if session.healthy_ids() else []
            return all(is_right({each.node_id for each in view.brokers}) for view in views) or None

        with self._session() as session:
            wait_for(are_right, lambda: f"the cluster to {what}", PATIENCE_S)


@functools.cache
def _api_names() -> set[str]:
    return {
        name.removesuffix("Request")
        for module in pkgutil.iter_modules(messages.__path__)
        for name, value in vars(
            importlib.import_module(f"{messages.__name__}.{module.name}")
        ).items()
        if isinstance(value, type)
        and issubclass(value, schema.Request)
        and hasattr(value, "API_KEY")
    }
