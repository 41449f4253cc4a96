"""Which topics may take dead letters, and the write to one of their partitions, on any broker."""

from typing import NamedTuple

from ottla.broker.cluster.controller_client import ControllerClient
from ottla.broker.coordinators.runtime.batched_calls import BatchedCalls
from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.shares.dead_letters.request import (
    WriteDeadLettersRequest,
    WriteDeadLettersResponse,
)
from ottla.broker.metrics import Counters
from ottla.broker.platform.pacing import in_thread
from ottla.broker.replication.partition import ALL_ACKS, Append
from ottla.broker.replication.replicas import Replicas
from ottla.broker.settings import TopicSettings
from ottla.broker.transport.peer import Peer, Peers
from ottla.controller.model.commands import CreateTopics, NewTopic
from ottla.controller.model.metadata import LEGAL_TOPIC_NAME, TOPIC_CONFIGS, Topic
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.validation import TooSlowForLoopError, single_batch_header, validate

_ENABLE = "errors.deadletterqueue.group.enable"
_TIMEOUT_S = 30


class Destination(NamedTuple):
    topic: Topic
    settings: TopicSettings


class _Append(Append):
    outcome: Future[KafkaError | None]

    def on_outcome(self, error: KafkaError | None) -> None:
        self.outcome(error)


class Destinations:
    """Each method raises KafkaError, whose message says what to do if an operator must act."""

    def __init__(
        self,
        runtime: Runtime,
        replicas: Replicas,
        peers: Peers,
        controller: ControllerClient,
        counters: Counters,
    ) -> None:
        self._runtime, self._replicas, self._node_id = runtime, replicas, peers.node_id
        self._controller, self._counters = controller, counters
        self.calls = BatchedCalls(runtime, peers, _exchange, "dead-letters")

    async def find(self, name: str) -> Destination:
        settings, metadata = self._runtime.settings.current, self._runtime.metadata
        prefix = settings.errors_deadletterqueue_topic_name_prefix
        if name.startswith("__") or not LEGAL_TOPIC_NAME.fullmatch(name):
            raise _misconfigured("No dead-letter topic can have that name.")
        if not name.startswith(prefix):
            raise _misconfigured(f"Its name must start with {prefix!r}.")
        if (
            name not in metadata.topics
            and settings.errors_deadletterqueue_auto_create_topics_enable
        ):
            await self._create(name)
        if (topic := metadata.topics.get(name)) is None:
            raise _misconfigured(f"Create that topic, with {_ENABLE}=true.")
        of_topic = settings.for_topic(metadata.config(TOPIC_CONFIGS, name))
        if not of_topic.errors_deadletterqueue_group_enable:
            raise _misconfigured(f"Set {_ENABLE}=true on that topic.")
        return Destination(topic, of_topic)

    async def write(self, topic: Topic, index: int, batch: memoryview) -> None:
        """Returns once the batch is as safe as a producer's with `acks=all`."""
        leader = topic.partitions[index].leader
        request = WriteDeadLettersRequest(
            topic_id=topic.topic_id, partition=index, batch=bytes(batch)
        )
        if leader == self._node_id:
            await self.write_here(request)
        elif (answer := await self.calls.ask(leader, request)) is None:
            raise KafkaError(ErrorCode.LEADER_NOT_AVAILABLE)
        elif answer.error_code:
            raise KafkaError(ErrorCode(answer.error_code), answer.error_message)

    async def write_here(self, request: WriteDeadLettersRequest) -> None:
        topic = self._runtime.metadata.topics_by_id.get(request.topic_id)
        if topic is None or topic.is_internal:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        partition = self._replicas.get(topic.name, request.partition)
        batch = memoryview(bytearray(request.batch))
        header = single_batch_header(batch)
        to_check = batch, header, partition.rules, self._runtime.platform.clock.wall_ms()
        try:
            batch, header = validate(*to_check, False)
        except TooSlowForLoopError:
            batch, header = await in_thread(lambda: validate(*to_check, True))
        append = _Append(batch, header, ALL_ACKS, _TIMEOUT_S * 1000, None)
        append.outcome, traffic = Future(), self._counters.traffic[topic.name]
        partition.append(append)
        if error := await append.outcome.wait():
            raise KafkaError(error.code, error.message)
        traffic.records_in += header.record_count
        traffic.bytes_in += header.size

    async def _create(self, name: str) -> None:
        settings = self._runtime.settings.current
        topic = NewTopic(
            name,
            self._controller.new_topic_id(),
            settings.num_partitions,
            settings.default_replication_factor,
            None,
            {_ENABLE: "true", "message.timestamp.type": "CreateTime"},
            settings.default_replicas_may_be_fewer,
        )
        outcome = await self._controller.change_topics(CreateTopics((topic,)), 0)
        error = outcome.topic_errors.get(name)
        if error and error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
            raise error


def _misconfigured(advice: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_CONFIG, advice)


async def _exchange(
    peer: Peer, requests: list[WriteDeadLettersRequest]
) -> list[WriteDeadLettersResponse]:
    return [await peer.call(each, WriteDeadLettersResponse, 2 * _TIMEOUT_S) for each in requests]
