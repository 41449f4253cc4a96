"""Clients that speak the protocol by its rules, and record what they see in the history."""

import itertools

import trio

from harness.histories import history as events
from harness.histories import offsets, queues
from harness.requests import batches
from harness.requests import client as requests
from ottla.controller.model.metadata import NO_LEADER, OFFSETS_TOPIC
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import delete_records
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest

LEDGER, TABLE, BRIEF, SCRATCH = "ledger", "table", "brief", "scratch"
DEAD_LETTERS = "dlq.ledger"
GROUPS = OFFSETS_TOPIC, 0
PASSING = {
    ErrorCode.CONCURRENT_TRANSACTIONS,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.NETWORK_EXCEPTION,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.OFFSET_NOT_AVAILABLE,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNSTABLE_OFFSET_COMMIT,
}
_TIMEOUT_S = 1.5
_READ_COMMITTED, _FETCH_BY_NAME = 1, 12


def label(partition):
    return "{}-{}".format(*partition)


def _topic(partition):
    return requests.Topic(partition[0], bytes(16))


def _produced(response):
    return response.responses[0].partition_responses[0]


class Client:
    def __init__(self, world, name):
        self.world, self.name, self.random = world, name, world.random
        self.has_request_astray = False
        self.epochs = None
        """Bounds on the leader epoch of the broker that gave the last answer."""
        self._states, self._numbers = {}, itertools.count()

    def record(self, event):
        self.world.history.add(event)

    async def pause(self, mean_s):
        """Now and then not at all, so that bursts happen."""
        await trio.sleep(self.random.choice([0, 1, 2]) * self.random.uniform(0.5, 1.5) * mean_s)

    def route(self, partition):
        """Takes any broker's word, but never one older than it has heard."""
        known = self._states.get(partition)
        machine = self.random.choice(self.world.machine_list)
        heard = machine.is_serving and machine.broker.metadata.partition(*partition)
        if heard and (known is None or heard.leader_epoch >= known.leader_epoch):
            known = self._states[partition] = heard
        return known if known and known.leader != NO_LEADER else None

    async def call(self, partition, request, version, state=None, timeout_s=_TIMEOUT_S):
        """One attempt at the partition's leader. None if no answer came."""
        if state := state or self.route(partition):
            with trio.move_on_after(timeout_s):
                try:
                    response = await self.world.network.call(state.leader, request, version)
                except ConnectionError:
                    pass
                else:
                    self.epochs = state.leader_epoch, self._epoch_at(state.leader, partition)
                    return response
            self.has_request_astray = True
        return None

    async def ask(self, partition, request, version, error_of=lambda r: r.error_code, **options):
        """Tries until the answer is final. Returns its error, and the response."""
        for attempt in itertools.count():
            response = await self.call(partition, request, version, **options)
            if response is not None and error_of(response) not in PASSING:
                return ErrorCode(error_of(response)), response
            await trio.sleep(min(0.05 * 2**attempt, 0.5))
        raise AssertionError

    def new_batch(self, partition, keyed_values, transaction=None, **header):
        """Returns the records' names too."""
        names = [f"{self.name}/{next(self._numbers)}" for _ in keyed_values]
        records = []
        for name, (key, value) in zip(names, keyed_values, strict=True):
            self.record(
                events.Sent(self.name, label(partition), name, key, value is None, transaction)
            )
            headers = [(events.NAME_HEADER.encode(), name.encode())]
            value = value and events.value_of(name, len(value))
            records.append(batches.Record(value, key and key.encode(), self._due_ms(name), headers))
        return names, batches.build(*records, **header)

    def _due_ms(self, name):
        """A timestamp to come, for some records of a queue that waits for them."""
        queue = self.world.plan.queue
        if not (queue and queue.waits_for_timestamps and self.random.random() < 0.3):
            return None
        wait_ms = self.random.randrange(2000)
        self.world.history.add(queues.Due(name, trio.current_time() + wait_ms / 1000))
        return batches.now_ms() + wait_ms

    def produce_request(self, partition, batch, transactional_id=None):
        request = requests.produce_request({(_topic(partition), partition[1]): batch})
        request.timeout_ms, request.transactional_id = 1000, transactional_id
        return request

    async def produce(self, partition, names, request, version):
        error, response = await self.ask(
            partition, request, version, lambda response: _produced(response).error_code
        )
        for offset, name in enumerate(() if error else names, _produced(response).base_offset):
            self.record(events.Acknowledged(name, offset))
        return error

    async def read(self, group, partition, offset):
        """One fetch, now and then from a follower. Returns the offset to go on from."""
        if not (state := self.route(partition)):
            return offset
        if self.random.random() < 0.2:
            state = state._replace(leader=self.random.choice(state.replicas))
        request = requests.fetch_request(
            {(_topic(partition), partition[1]): offset},
            self.random.choice([150, 5000, 5000]),
            state.leader_epoch,
            isolation_level=_READ_COMMITTED,
        )
        if (response := await self.call(partition, request, _FETCH_BY_NAME, state)) is None:
            return offset
        answer = requests.only_partition(response)
        # Until a sound copy can be had, a reader is told of the damage.
        of_damage = [ErrorCode.CORRUPT_MESSAGE] * bool(self.world.flips)
        assert answer.error_code in {0, *PASSING, *of_damage}, (
            f"{self.name} at {offset} got {answer}."
        )
        waiting, aborting = list(answer.aborted_transactions or ()), set()
        for batch in batches.parse(answer.records or b""):
            next_offset = batch.base_offset + batch.last_offset_delta + 1
            while waiting and waiting[0].first_offset < next_offset:
                aborting.add(waiting.pop(0).producer_id)
            if batch.attributes & batches.CONTROL:
                aborting -= set() if batch.records[0].key[-1] else {batch.producer_id}
            elif not (batch.attributes & batches.TRANSACTIONAL and batch.producer_id in aborting):
                for each in (each for each in batch.records if each.offset >= offset):
                    where = label(partition), each.offset
                    self.record(events.Read(group, self.name, *where, events.name_of(each)))
            offset = next_offset
        return offset

    async def fetch_offset(self, group, index, subject):
        request, asked_at = offsets.fetch_request(group, LEDGER, index), trio.current_time()
        error, response = await self.ask(GROUPS, request, offsets.FETCH_VERSION, offsets.error_of)
        assert not error, error
        offset = offsets.answer_of(response).committed_offset
        self.record(events.Observed(subject, offset, asked_at, self.epochs))
        return offset

    def _epoch_at(self, node_id, partition):
        state = self.world.machines[node_id].broker.metadata.partition(*partition)
        state = state or self.world.oracle.states.get(partition)
        return state.leader_epoch if state else -1


class Writer(Client):
    """Idempotent, and never gives a batch up. In the table, a deleted key is not used again."""

    async def run(self, partition):
        request = InitProducerIdRequest(transactional_id=None)
        error, granted = await self.ask(partition, request, 4)
        assert not error, error
        sequence, keys, fresh_keys = 0, [0, 1, 2], itertools.count(3)
        is_last = False
        while not is_last:
            is_last, keyed_values = self.world.is_calm, []
            for _ in range(self.random.randint(1, 3)):
                slot, is_deletion = self.random.randrange(len(keys)), self.random.random() < 0.3
                keyed_values.append((f"{self.name}.{keys[slot]}", b"value"))
                if is_deletion and partition[0] == TABLE:
                    keyed_values[-1], keys[slot] = (keyed_values[-1][0], None), next(fresh_keys)
            producer = {"producer_id": granted.producer_id, "producer_epoch": 0}
            names, batch = self.new_batch(
                partition, keyed_values, base_sequence=sequence, **producer
            )
            error = await self.produce(partition, names, self.produce_request(partition, batch), 11)
            assert not error, f"{self.name} got {error!r}."
            sequence += len(names)
            await self.pause(0.4)


class Trimmer(Writer):
    """Its records are soon deleted, by it or by retention, so only the oracle follows them."""

    async def produce(self, partition, names, request, version):
        error = await super().produce(partition, names, request, version)
        if self.random.random() < 0.2 and (state := self.route(partition)):
            offset = self.random.choice([-1, self._newest_offset])
            wanted = delete_records.DeleteRecordsPartition(partition_index=0, offset=offset)
            topics = [delete_records.DeleteRecordsTopic(name=BRIEF, partitions=[wanted])]
            request = delete_records.DeleteRecordsRequest(topics=topics, timeout_ms=500)
            self.world.network.post(state.leader, request, 2)
        return error

    def record(self, event):
        self._newest_offset = getattr(event, "offset", -1)


class Reader(Client):
    """Reads one partition, and watches its latest offsets."""

    position = 0

    async def run(self, partition):
        while True:
            self.position = await self.read(self.name, partition, self.position)
            if not self.world.is_calm:
                await self._ask_latest(partition)
            await self.pause(0.1 if self.world.is_settled else 0.8)

    async def _ask_latest(self, partition):
        level, asked_at = self.random.randrange(2), trio.current_time()
        wanted = [(partition[1], requests.LATEST)]
        request = requests.list_offsets_request(_topic(partition), wanted, isolation_level=level)
        response = await self.call(partition, request, 7)
        if response is not None and not offsets.error_of(response):
            subject = f"the {['latest', 'last stable'][level]} offset of {label(partition)}"
            offset = offsets.answer_of(response).offset
            self.record(events.Observed(subject, offset, asked_at, self.epochs))
