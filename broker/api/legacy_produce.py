"""Produce in message formats 0 and 1: each message set becomes a batch, and is written as one."""

from collections.abc import Awaitable

from ottla.broker import pacing
from ottla.broker.api.dispatch import Deferred, Reply, RequestContext, handles
from ottla.broker.api.produce import PRODUCE_NEEDS, produce
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.produce import ProduceRequest, ProduceResponse
from ottla.protocol.records.batch import MAGIC, MAGIC_POSITION
from ottla.protocol.schema import Response

_Refusals = dict[tuple[str, int], ErrorCode]


@handles(ProduceRequest, needs=PRODUCE_NEEDS, max_version=2)
async def produce_messages(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply:
    refusals = await _convert(broker, request)
    reply = produce(broker, context, request)
    if isinstance(reply, Awaitable):
        reply = await reply
    if isinstance(reply, Deferred):
        return _Amended(reply, refusals)
    return None if reply is None else _amend(reply, refusals)


async def _convert(broker: Broker, request: ProduceRequest) -> _Refusals:
    """Puts a batch in each message set's place, or else nothing, which `produce` refuses."""
    from ottla.broker.conversion import upward

    # Of a partition that is named twice, only the last set counts.
    sets = {(t.name, data.index): data for t in request.topic_data for data in t.partition_data}
    refusals = {}
    # Small wrappers for topics that store no compression could otherwise fill the memory.
    room = broker.settings.socket_request_max_bytes
    for key, data in sets.items():
        messages = data.records
        if type(messages) is not memoryview or _is_batch(messages):
            continue
        data.records = None
        try:
            rules = broker.replicas.get(*key).rules
            async with pacing.slots:
                batch = await upward.to_batch(messages, rules)
            if len(batch) > room:
                raise KafkaError(ErrorCode.RECORD_LIST_TOO_LARGE)
            data.records, room = batch, room - len(batch)
        except KafkaError as error:
            refusals[key] = error.code
    return refusals


def _is_batch(records: memoryview) -> bool:
    return len(records) > MAGIC_POSITION and records[MAGIC_POSITION] == MAGIC


def _amend(response: Response, refusals: _Refusals) -> ProduceResponse:
    assert isinstance(response, ProduceResponse)
    for topic in response.responses:
        for answer in topic.partition_responses:
            answer.error_code = refusals.get((topic.name, answer.index), answer.error_code)
    return response


class _Amended(Deferred):
    __slots__ = ("_refusals", "_write")

    def __init__(self, write: Deferred, refusals: _Refusals) -> None:
        self._write = write
        self._refusals = refusals

    def is_ready(self) -> bool:
        return self._write.is_ready()

    async def response(self) -> ProduceResponse:
        return _amend(await self._write.response(), self._refusals)
