"""Produce in message formats 0 and 1: each message set becomes a batch, and is written as one."""

from ottla.broker.api.dispatch import Reply, RequestContext, handled, handles
from ottla.broker.api.produce import PRODUCE_NEEDS, Part, Write, has_transactional_batch, produce
from ottla.broker.core import Broker
from ottla.protocol.errors import KafkaError
from ottla.protocol.messages.produce import ProduceRequest
from ottla.protocol.records.batch import MAGIC, MAGIC_POSITION
from ottla.protocol.records.compression import SMALL_INFLATED_BYTES, InflatedTooLargeError
from ottla.protocol.records.validation import InflatesTooFarError


@handles(ProduceRequest, needs=PRODUCE_NEEDS, max_version=2, is_write=True)
async def produce_messages(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply:
    if has_transactional_batch(request):  # These versions name no transaction, so it is refused.
        return await handled(produce(broker, context, request))
    write = Write(broker, context, request)
    for part in write.split(request):
        await _store(broker, write, part)
    return write.reply()


async def _store(broker: Broker, write: Write, part: Part) -> None:
    from ottla.broker.conversion import upward

    topic, records, answer = part

    async def store(batch: memoryview, has_large_turn: bool) -> None:
        if not write.store((topic, batch, answer)):
            await write.store_slowly((topic, batch, answer), has_large_turn)

    async def convert_and_store(limit: int) -> None:
        # In one turn, because a batch can be a thousand times the size of its message set.
        rules = write.partition_of(part).rules
        await store(await upward.to_batch(records, rules, limit), limit > SMALL_INFLATED_BYTES)

    most = broker.settings.max_inflated_batch_bytes
    try:
        if len(records) > MAGIC_POSITION and records[MAGIC_POSITION] == MAGIC:
            await store(records, False)
        else:
            await broker.inflations.old_writes.take(convert_and_store, most)
    except InflatedTooLargeError:
        write.refuse(part, InflatesTooFarError(most), None)
    except KafkaError as error:
        write.refuse(part, error, None)
