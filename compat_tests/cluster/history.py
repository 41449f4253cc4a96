"""What clients saw of one partition, and the rules that it must keep."""

from dataclasses import dataclass, field


@dataclass
class History:
    """A record is `(producer, number)`, and each producer counts from 0."""

    acknowledged: list = field(default_factory=list)
    """`(offset, record)`, as the producers were told. librdkafka gives no offset for a batch
    whose reply was lost, when the success of the next one proves that it was written."""
    group_events: list = field(default_factory=list)
    """In order: ("assigned",), ("read", offset, record), ("committed", offset) once a commit
    is acknowledged, and ("fetched", offset) for the coordinator's word on the last commit."""

    def check(self, log, superseded=()):
        """`log` lists the partition's records by offset, after every write was acknowledged.

        The records at the `superseded` offsets are those that librdkafka itself repeated.
        """
        self._check_log({at: record for at, record in enumerate(log) if at not in superseded})
        self._check_group(log)

    def _check_log(self, log):
        places, newest = {}, {}
        for offset, record in log.items():
            assert record not in places, f"{record} is repeated at {places[record]} and {offset}"
            places[record] = offset
        for offset, record in self.acknowledged:
            assert record in places, f"{record}, acknowledged at {offset}, is lost"
            place = places[record]
            assert offset in (place, None), f"{record} moved from {offset} to {place}"
        for offset, (producer, number) in log.items():
            assert number == newest.get(producer, -1) + 1, f"offset {offset} is out of order"
            newest[producer] = number
        assert len(log) == len(self.acknowledged), "the log holds records that nobody was told of"

    def _check_group(self, log):
        committed = read_up_to = resumable = 0
        position = None
        for kind, *details in self.group_events:
            if kind == "assigned":
                # It asks for its offset now, and may commit what it read before only afterwards.
                position, resumable = None, committed
            elif kind == "read":
                offset, record = details
                assert log[offset : offset + 1] == [record], f"{record}, read at {offset}, is gone"
                # After a rebalance, what was read but not committed rightly comes again.
                allowed = [position] if position is not None else range(resumable, read_up_to + 1)
                assert offset in allowed, f"the consumer jumped to {offset}, not to {allowed}"
                position = offset + 1
                read_up_to = max(read_up_to, position)
            else:
                [offset] = details
                if kind == "fetched":
                    assert offset >= committed, f"the commit went back from {committed} to {offset}"
                committed = offset
        assert committed == read_up_to == len(log), "the group did not finish"
