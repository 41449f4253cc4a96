"""Finds one moment of a running cluster at which every transaction is wholly in or wholly out.

The coordinators put off new commits for a few milliseconds, and finish those under way. While that
lasts no log gains a commit marker, so their ends can be noted one by one, and whatever is open at
those ends is aborted by the restore. The groups' offsets and share state are noted before the
records that they point to and their dead letters, and the schemas after the records that point to
them. If any leader changes meanwhile, the attempt counts for nothing.
"""

import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ottla._client.client import Client
from ottla._client.errors import ClientError, UnavailableError, check
from ottla.broker.transport.backups import (
    BackupStepRequest,
    Catalog,
    Ends,
    Held,
    PartitionEnd,
    Step,
    StoredFacts,
)
from ottla.broker.transport.proof import ProofRequest, new_nonce, proofs
from ottla.controller.model import wire
from ottla.controller.model.metadata import (
    NO_LEADER,
    OFFSETS_TOPIC,
    SCHEMAS_TOPIC,
    SHARE_STATE_TOPIC,
    TRANSACTIONS_TOPIC,
    Endpoint,
)

ReadSecret = Callable[[], bytes]
_CHANGED = "Cannot back up: the cluster's leaders keep changing. See `ottla partitions list`."


class Cut(NamedTuple):
    taken_ms: int
    catalog: Catalog
    stored: StoredFacts
    ends: dict[tuple[bytes, int], PartitionEnd]


def describe(client: Client) -> Catalog:
    """The first question, which only an ottla that can be backed up understands."""
    client.metadata([])
    try:
        answer = client.connection().call(BackupStepRequest(step=Step.DESCRIBE))
    except UnavailableError as error:
        advice = "Apache Kafka and earlier releases of ottla cannot be backed up."
        raise UnavailableError(f"{error} {advice}") from None
    check(answer, "Cannot back up")
    return wire.load(Catalog, answer.payload)


def take_cut(client: Client, read_secret: ReadSecret | None) -> Cut:
    """One try, which leaves compaction paused. Raises UnavailableError if another may help."""
    topics = client.metadata(None).topics
    has_shares = any(topic.name == SHARE_STATE_TOPIC for topic in topics)
    for topic in topics:
        for each in topic.partitions:
            if each.leader_id == NO_LEADER:
                raise UnavailableError(
                    f"Cannot back up: {topic.name}-{each.partition_index} has no leader. "
                    "Start a broker that holds one of its replicas."
                )
    if not (node_ids := list(client.brokers)):
        raise UnavailableError("Cannot back up: no broker is ready.")
    if read_secret:
        for node_id in node_ids:
            _prove(client, node_id, read_secret)
    [stored] = _read(tell(client, Step.READ_STORE, node_ids[:1]), StoredFacts).values()
    _read(tell(client, Step.PAUSE_COMPACTION))
    try:
        _read(tell(client, Step.HOLD_COMMITS))
        of_offsets = _read(tell(client, Step.LIST_ENDS, topic=OFFSETS_TOPIC), Ends)
        # It knows of every topic and leader that a finished commit has reached.
        best_informed = max(of_offsets, key=lambda node_id: of_offsets[node_id].position)
        # These can be long, and so are not read while commits wait.
        described = tell(client, Step.DESCRIBE, [best_informed])
        of_shares = tell(client, Step.LIST_ENDS, topic=SHARE_STATE_TOPIC) if has_shares else {}
        of_records = tell(client, Step.LIST_ENDS)
        of_schemas = tell(client, Step.LIST_ENDS, topic=SCHEMAS_TOPIC)
    finally:
        released = tell(client, Step.RELEASE_COMMITS)
    [catalog] = _read(described, Catalog).values()
    _check_holds(catalog, _read(released, Held).values())
    later = (_read(each, Ends) for each in (of_shares, of_records, of_schemas))
    ends = _agreed_ends(catalog, of_offsets, *later)
    return Cut(time.time_ns() // 10**6, catalog, stored, ends)


def tell(
    client: Client, step: Step, node_ids: Collection[int] = (), topic: str = ""
) -> dict[int, Any]:
    """Asks those brokers, or else all. A failure takes its answer's place."""
    request = BackupStepRequest(step=step, topic=topic)
    return client.ask_each(dict.fromkeys(node_ids or client.brokers, request))


def _read(answers: dict[int, Any], kind: Any = None) -> dict[int, Any]:
    for node_id, answer in answers.items():
        if isinstance(answer, UnavailableError):
            raise answer
        check(answer, f"Cannot back up broker {node_id}")
    return {node_id: kind and wire.load(kind, each.payload) for node_id, each in answers.items()}


def _check_holds(catalog: Catalog, answers: Collection[Held]) -> None:
    epochs = {
        (index, state.leader_epoch)
        for topic in catalog.topics
        if topic.name == TRANSACTIONS_TOPIC
        for index, state in topic.partitions.items()
    }
    held = {pair for each in answers for pair in each.held.items()}
    if held != epochs or any(each.known.items() - epochs for each in answers):
        raise UnavailableError(_CHANGED)


def _agreed_ends(
    catalog: Catalog, *rounds: dict[int, Ends]
) -> dict[tuple[bytes, int], PartitionEnd]:
    """By a topic's id and an index. Each is the word of the leader that the catalog names."""
    of_offsets, of_shares, of_records, of_schemas = (
        {end[:3]: end for each in answers.values() for end in each.partitions} for answers in rounds
    )
    apart = {OFFSETS_TOPIC: of_offsets, SHARE_STATE_TOPIC: of_shares, SCHEMAS_TOPIC: of_schemas}
    ends = {}
    for topic in catalog.topics:
        given = apart.get(topic.name, of_records)
        for index, state in topic.partitions.items() if topic.name != TRANSACTIONS_TOPIC else ():
            if (end := given.get((topic.topic_id, index, state.leader_epoch))) is None:
                raise UnavailableError(
                    f"Cannot back up: {topic.name}-{index} has no leader that is ready. "
                    "See `ottla partitions list --under-replicated`."
                )
            ends[topic.topic_id, index] = end
    return ends


def _prove(client: Client, node_id: int, read_secret: ReadSecret) -> None:
    """As one broker does to another. A connection gets only one challenge."""
    client.connection(node_id).close()
    connection, ours = client.connection(node_id), new_nonce()
    failure = f"Cannot show broker {node_id} the cluster's secret"
    try:
        challenge = connection.call(ProofRequest(token=ours))
    except UnavailableError:
        raise ClientError(f"{failure}. Pass -b the listener that the brokers use.") from None
    check(challenge, failure)
    # Only now, as the first challenge makes the secret.
    expected = proofs(read_secret(), Endpoint(*connection.address), ours, challenge.token)
    if connection.call(ProofRequest(token=expected.of_caller)).token != expected.of_called:
        raise ClientError(f"{failure}: that store has another. Name this cluster's own store.")
