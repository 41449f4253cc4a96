"""What the fetches of one turn keep in memory."""

from ottla.broker.platform.scheduler import Scheduler
from ottla.broker.replication.shared_reads import SharedReads


class SmallBatch:
    """Stands for a log, and for the region that any read of it finds."""

    size, next_offset = 16 << 10, 1

    def read(self, *wanted):
        return (self, self.size) if wanted else bytes(self.size)


def test_a_turn_keeps_at_most_a_mebibyte_of_records_however_many_fetches_differ():
    scheduler, log = Scheduler(), SmallBatch()
    reads = SharedReads(scheduler)
    for _ in range(2):
        scheduler.begin_turn()
        found = [reads.read(log, 0, 1, max_bytes, True, False)[0] for max_bytes in range(200)]
        scheduler.end_turn()
        assert sum(len(each) for each in found if isinstance(each, bytes)) == 1 << 20
