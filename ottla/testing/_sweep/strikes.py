"""What a sweep's fault does, inside the broker whose request has sprung it."""

import contextlib
from typing import Any

import trio

from ottla.broker.api.dispatch import CloseConnectionError
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.produce import ProduceRequest
from ottla.protocol.refusals import refusal
from ottla.testing._journal import Request
from ottla.testing._shares import Answer, expire_locks
from ottla.testing._sweep.cases import FETCHES, Kind, counted_as, positions_taken
from ottla.testing._sweep.trap import AWAITS_KILL, UNREPLICATED, Trap

_ANSWER_S = 10
_LEAVING_EPOCH = -1


class Striker:
    def __init__(self) -> None:
        self.awaits_kill = False
        """It is about to be killed, and serves no client any more."""

    def is_due(self, trap: Trap, noted: Request) -> bool:
        counts = trap.case.api == counted_as(noted) and trap.client in (None, noted.client)
        return counts and trap.claims_fault(positions_taken(noted))

    async def strike(
        self, trap: Trap, answer: Answer, broker: Broker, request: Any, version: int
    ) -> Any:
        acks = getattr(request, "acks", None)
        match trap.case.kind:
            case Kind.ERROR if acks != 0:
                return refusal(request, version, ErrorCode[trap.case.error(acks)])
            case Kind.LOST_REPLY:
                await answer(request)
            case Kind.REBALANCE:
                await _drop_member(broker, request)
                return await answer(request)
            case Kind.CUT_OFF:
                await answer(request)
                await _drop_member(broker, request)
            case Kind.LOCK_EXPIRES:
                return await expire_locks(answer, request)
            case Kind.BROKER_DIES:
                return await self._die(trap, answer, broker, request, version)
        raise CloseConnectionError("a test injected that fault")

    async def _die(
        self, trap: Trap, answer: Answer, broker: Broker, request: Any, version: int
    ) -> Any:
        is_early = isinstance(request, ProduceRequest) and request.acks != -1
        reply = _acknowledge_unreplicated(broker, request, version) if is_early else None
        if reply:
            self.awaits_kill = True
            trap.write_note(UNREPLICATED, broker.node_id)
            broker.nursery.start_soon(_ask_for_death_after_reply, trap, broker.node_id)
            return reply if request.acks else None
        try:
            if trap.case.api not in FETCHES:
                with trio.move_on_after(_ANSWER_S):
                    await answer(request)
        finally:
            self.awaits_kill = True
            trap.write_note(AWAITS_KILL, broker.node_id)
        return await trio.sleep_forever()


async def _ask_for_death_after_reply(trap: Trap, broker_id: int) -> None:
    # Several short sleeps: however long the process is held up, the connection gets its turns.
    for _ in range(10):
        await trio.sleep(0.002)
    trap.write_note(AWAITS_KILL, broker_id)


async def _drop_member(broker: Broker, request: Any) -> None:
    """As when its session times out. The group rebalances, and the client has to join again."""
    with contextlib.suppress(KafkaError):  # The request runs into it again.
        shard = await broker.groups.shard_of(request.group_id)
        if getattr(shard.groups.get(request.group_id), "TYPE", None) == "streams":
            _drop_streams_member(shard, request)
        elif request.member_id:
            shard.leave(request.group_id, [(request.member_id, request.group_instance_id)])


def _drop_streams_member(shard: GroupShard, request: Any) -> None:
    from ottla.broker.coordinators.groups.streams.kind import StreamsKind
    from ottla.protocol.messages.streams_group_heartbeat import StreamsGroupHeartbeatRequest

    leaving = StreamsGroupHeartbeatRequest(
        group_id=request.group_id, member_id=request.member_id, member_epoch=_LEAVING_EPOCH
    )
    shard.kinds.of(StreamsKind).heartbeat(leaving, 0, "", "")


def _acknowledge_unreplicated(broker: Broker, request: ProduceRequest, version: int) -> Any:
    """The reply of a leader that dies before a follower has fetched. None if none could lead.

    Its successor never has the records. Not writing them gives the same, without a race.
    """
    reply: Any = refusal(request, version, ErrorCode.NONE)
    for topic in reply.responses:
        known = broker.metadata.topics_by_id.get(topic.topic_id)
        for result in topic.partition_responses:
            try:
                partition = broker.replicas.get(known.name if known else topic.name, result.index)
            except KafkaError:
                return None
            if not partition.is_leader or len(partition.state.isr) < 2:
                return None
            result.base_offset = partition.log.end_offset
    return reply
