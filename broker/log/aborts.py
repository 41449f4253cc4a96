"""Looks up and rebuilds the segments' indexes of aborted transactions."""

from collections.abc import Iterator

from ottla.broker.log.log import Log
from ottla.broker.log.replay import walk_log
from ottla.broker.log.segment import Segment, segment_number
from ottla.broker.log.transactions import Aborted, Transactions
from ottla.protocol.records.batch import TRANSACTIONAL


def aborted_between(log: Log, start_offset: int, end_offset: int) -> Iterator[Aborted]:
    """Those that overlap these offsets, in the order of their markers."""
    return aborted_in(log.segments, start_offset, end_offset)


def aborted_in(segments: list[Segment], start_offset: int, end_offset: int) -> Iterator[Aborted]:
    for segment in segments[segment_number(segments, start_offset) :]:
        if segment.aborts.count:
            for aborted in segment.aborts.since(start_offset):
                if aborted.first_offset < end_offset:
                    yield aborted
                if aborted.stable_offset >= end_offset:
                    return


def rebuild_aborts(log: Log) -> None:
    """A transaction can begin many segments before its marker, so this reads them all. Blocks."""
    transactions = Transactions()
    for segment in log.segments:
        segment.aborts.reset()
    for segment, header, marker in walk_log(log, log.segments[0].base_offset, log.end_offset):
        if marker:
            if aborted := transactions.end(marker, header.base_offset, log.end_offset):
                segment.aborts.add(aborted)
        elif header.attributes & TRANSACTIONAL and header.producer_id >= 0:
            transactions.open.setdefault(header.producer_id, header.base_offset)
