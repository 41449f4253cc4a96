"""Holds a history against what the replicas finally store. It uses none of ottla's code."""

from collections import defaultdict
from itertools import pairwise, starmap
from math import inf
from typing import NamedTuple

from harness.histories import history as events
from harness.histories import queues, renumbering
from harness.histories.history import name_of
from harness.requests.batches import CONTROL, TRANSACTIONAL


class Violation(NamedTuple):
    kind: str
    detail: str

    def __str__(self):
        return f"{self.kind}: {self.detail}"


class Outcome(NamedTuple):
    """The cluster once faults and clients have stopped."""

    replicas: dict
    """By partition and then by broker, the parsed batches."""
    compacted: set
    offsets: dict
    """The last word on each subject of an `OffsetSent`, or -1."""
    subscriptions: list
    """Pairs of a group and a partition that it has read to the end."""


class Contents:
    """What a `read_committed` reader would get from one replica's batches."""

    def __init__(self, batches):
        self.start_offset = batches[0].base_offset if batches else inf
        self.end_offset = 0
        self.unfinished = {}
        """The records of each producer's open transaction."""
        self.is_in_order = True
        shown = []
        for batch in batches:
            self.is_in_order &= batch.base_offset >= self.end_offset
            self.end_offset = batch.base_offset + batch.last_offset_delta + 1
            if batch.attributes & CONTROL:
                ended = self.unfinished.pop(batch.producer_id, [])
                shown += ended if batch.records[0].key[-1] else []
            elif batch.attributes & TRANSACTIONAL:
                self.unfinished.setdefault(batch.producer_id, []).extend(batch.records)
            else:
                shown += batch.records
        self.records = sorted(shown, key=lambda record: record.offset)

    def table(self):
        last = {record.key: record for record in self.records}
        return {key: record for key, record in last.items() if record.value is not None}


def _is_as_sent(record, write):
    size = len(record.value or b"?")
    value = None if write.is_tombstone else events.value_of(write.name, size)
    return (record.key, record.value) == (write.key and write.key.encode(), value)


def check(history, outcome):
    """Returns every violation."""
    return list(dict.fromkeys(_Checker(history, outcome).violations()))


def check_scans(history):
    """No scan that passed a key's tombstone shows a value from before it."""
    sent = {event.name: (turn, event) for turn, event in enumerate(history.of(events.Sent))}
    graves = defaultdict(list)
    for name, offset in history.of(events.Acknowledged):
        turn, write = sent[name]
        if write.is_tombstone and write.transaction is None and offset is not None:
            graves[write.partition, write.key].append((turn, offset))
    for scan in history.of(events.Scanned):
        for turn, write in map(sent.get, scan.names):
            for grave_turn, offset in graves.get((write.partition, write.key), ()):
                if turn < grave_turn and offset < scan.end_offset:
                    yield Violation("revived", f"{write.name} was seen after its deletion")


def check_offsets(history):
    doubts = set(history.of(events.Unanswered))
    moments = []
    for at, event in history.events:
        if type(event) is events.Observed:
            moments += [(event.asked_at, False, event), (at, True, event)]
    floors = defaultdict(dict)
    for _, is_answered, word in sorted(moments, key=lambda moment: moment[:2]):
        by_epoch = floors[word.subject]
        if is_answered:
            by_epoch[word.epochs[1]] = max(word.offset, by_epoch.get(word.epochs[1], -1))
        elif not word.is_commit and (word.subject, word.offset) not in doubts:
            floor = max((n for epoch, n in by_epoch.items() if epoch <= word.epochs[0]), default=-1)
            if word.offset < floor:
                yield Violation("went back", f"{word.subject}, from {floor} to {word.offset}")


class _Checker:
    def __init__(self, history, outcome):
        self._history, self._outcome = history, outcome
        self._sent = {event.name: event for event in history.of(events.Sent)}
        self._turns = {name: turn for turn, name in enumerate(self._sent)}
        self._acknowledged = dict(history.of(events.Acknowledged))
        self._attempted = {event.transaction for event in history.of(events.Committing)}
        self._renumberings = history.of(events.Renumbered)
        self._contents = {
            partition: {node_id: Contents(batches) for node_id, batches in replicas.items()}
            for partition, replicas in outcome.replicas.items()
        }
        self._committed = {event.transaction for event in history.of(events.Committed)}
        self._committed |= self._attempted.intersection(
            self._sent[name].transaction
            for replicas in self._contents.values()
            for contents in replicas.values()
            for name in map(name_of, contents.records)
            if name in self._sent
        )

    def violations(self):
        writes = defaultdict(list)
        for write in self._sent.values():
            writes[write.partition].append(write)
        for partition, replicas in self._contents.items():
            yield from self._check_replicas(partition, replicas)
            is_compacted = partition in self._outcome.compacted
            check_kept = self._check_table if is_compacted else self._check_ledger
            for node_id, contents in replicas.items() if partition in writes else ():
                yield from self._check_records(partition, node_id)
                yield from check_kept(writes[partition], contents)
        yield from self._check_renumberings()
        yield from self._check_reads()
        yield from self._check_transactional_offsets()
        yield from check_scans(self._history)
        yield from check_offsets(self._history)
        firsts = {name: next(iter(each.values())) for name, each in self._contents.items()}
        yield from starmap(
            Violation, queues.violations(self._history, firsts, self._outcome.compacted)
        )

    def _check_replicas(self, partition, replicas):
        (first_id, first), *others = replicas.items()
        stored = self._outcome.replicas[partition]
        for node_id, contents in others:
            if partition in self._outcome.compacted:
                is_same = (first.end_offset, first.table()) == (
                    contents.end_offset,
                    contents.table(),
                )
            else:
                is_same = stored[node_id] == stored[first_id]
            if not is_same:
                yield Violation("diverged", f"{partition} on brokers {first_id} and {node_id}")
        for node_id, contents in replicas.items():
            if not contents.is_in_order:
                yield Violation("reordered", f"the batches of {partition} on broker {node_id}")
            for producer_id in contents.unfinished:
                yield Violation("hanging", f"producer {producer_id} in {partition}")

    def _check_renumberings(self):
        for event in self._renumberings:
            for batches in self._outcome.replicas[event.partition].values():
                if renumbering.was_in_order(event, batches):
                    yield Violation("refused", f"the batch was in order: {event}")

    def _check_records(self, partition, node_id):
        batches = self._outcome.replicas[partition][node_id]
        if partition not in self._outcome.compacted:
            for event in self._renumberings:
                if renumbering.has_gap(event, batches):
                    yield Violation("reordered", f"epoch {event.epoch} has a gap in {partition}")
        superseded = renumbering.superseded_offsets(self._renumberings, batches)
        places, newest = {}, {}
        for record in self._contents[partition][node_id].records:
            name, place = name_of(record), f"offset {record.offset} of {partition}"
            write = self._sent.get(name)
            if write is None or write.partition != partition:
                yield Violation("invented", f"nobody sent {name} to {place}")
                continue
            if not _is_as_sent(record, write):
                yield Violation("altered", f"{name} at {place}")
            if record.offset in superseded:
                continue
            if name in places:
                yield Violation("duplicated", f"{name} is at {places[name]} and at {place}")
            elif self._turns[name] < newest.get(write.writer, -1):
                yield Violation("reordered", f"{name} at {place}")
            elif self._acknowledged.get(name) not in (None, record.offset):
                yield Violation("moved", f"{name}, from {self._acknowledged[name]} to {place}")
            if self._is_aborted(write):
                yield Violation("aborted read", f"{name} at {place}")
            places[name], newest[write.writer] = record.offset, self._turns[name]

    def _check_ledger(self, writes, contents):
        present = set(map(name_of, contents.records))
        for write in writes:
            if self._is_owed(write) and write.name not in present:
                kind = "torn" if write.transaction else "lost"
                yield Violation(kind, f"{write.name} is missing from {write.partition}")

    def _check_table(self, writes, contents):
        allowed = {}
        for write in writes:
            if self._is_owed(write):
                allowed[write.key] = [write]
            elif write.transaction is None and write.key in allowed:
                allowed[write.key].append(write)
        table = contents.table()
        for key, candidates in allowed.items():
            record, owed = table.get(key.encode()), candidates[0]
            found = record and name_of(record)
            if found not in [None if each.is_tombstone else each.name for each in candidates]:
                kind = "revived" if owed.is_tombstone else "torn" if owed.transaction else "lost"
                yield Violation(kind, f"key {key} of {owed.partition} has {found}, not {owed.name}")

    def _check_reads(self):
        names = {
            partition: {r.offset: name_of(r) for r in next(iter(replicas.values())).records}
            for partition, replicas in self._contents.items()
        }
        successors = {
            partition: dict(pairwise(offsets))
            for partition, offsets in names.items()
            if partition not in self._outcome.compacted
        }
        positions, covered = {}, {each: set() for each in self._outcome.subscriptions}
        for event in self._history.of(events.Sought, events.Read):
            last = positions.pop((event.member, event.partition), -1)
            if type(event) is events.Sought:
                continue
            positions[event.member, event.partition] = event.offset
            covered[event.group, event.partition].add(event.offset)
            what = f"{event.member} read {event.name} at offset {event.offset} of {event.partition}"
            if event.offset <= last:
                yield Violation("duplicated" if event.offset == last else "reordered", what)
            elif (due := successors.get(event.partition, {}).get(last, inf)) < event.offset:
                yield Violation("skipped", f"{what}, and not offset {due}")
            stored = names[event.partition].get(event.offset)
            may_be_gone = stored is None and event.partition in self._outcome.compacted
            if event.name in self._sent and self._is_aborted(self._sent[event.name]):
                yield Violation("aborted read", what)
            elif stored != event.name and not may_be_gone:
                yield Violation("lost", f"{what}, which now holds {stored}")
        for (group, partition), offsets in covered.items():
            owed = set(names[partition])
            if partition in self._outcome.compacted:
                # The replica that was read may have been further on in its compaction.
                table = next(iter(self._contents[partition].values())).table()
                owed = {record.offset for record in table.values()}
            if missed := sorted(owed - offsets):
                yield Violation("skipped", f"{group} never read {missed[:5]} of {partition}")

    def _check_transactional_offsets(self):
        expected, aborted = {}, set()
        for transaction, subject, offset in self._history.of(events.OffsetSent):
            expected.setdefault(subject, -1)
            if transaction in self._committed:
                expected[subject] = offset
            else:
                aborted.add((subject, offset))
        for subject, offset in expected.items():
            if (found := self._outcome.offsets[subject]) != offset:
                yield Violation("torn", f"{subject} is at {found}, and its records at {offset}")
        for word in self._history.of(events.Observed):
            if (word.subject, word.offset) in aborted:
                yield Violation("aborted read", f"{word.subject} was seen at {word.offset}")

    def _is_owed(self, write):
        if write.transaction is None:
            return write.name in self._acknowledged
        return write.transaction in self._committed

    def _is_aborted(self, write):
        return write.transaction is not None and write.transaction not in self._attempted
