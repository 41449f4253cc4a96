"""Whichever bit of a segment flips, reading the log for a follower names that file."""

import pytest

from compat_tests.wire import batches
from ottla.broker.log.files import DamagedLogError
from ottla.broker.log.integrity import check_region
from tests.log.rig import flip


def copy_checked(log, max_bytes):
    copied, offset = b"", log.start_offset
    while offset < log.end_offset:
        region, _ = log.read(offset, log.end_offset, max_bytes, True, True)
        check_region(log, offset, region)
        *_, last = batches.parse(region.read())
        copied, offset = copied + region.read(), last.base_offset + last.last_offset_delta + 1
    return copied


@pytest.mark.parametrize(("max_bytes", "allows_gaps"), [(1, True), (1 << 20, False)])
async def test_every_flipped_bit_is_found(new_rig, max_bytes, allows_gaps):
    rig = new_rig({"internal.segment.bytes": 300, "index.interval.bytes": 100})
    for epoch in (0, 3, 3, 4, 6):
        rig.append([1000], size=1, epoch=epoch)
    if allows_gaps:
        rig.log.allow_gaps()
    await rig.durability.checkpoint()
    sound = rig.snapshot()
    assert copy_checked(rig.log, max_bytes) == b"".join(batch.data for batch in rig.stored)
    assert len(rig.files()) == 2
    for path in rig.files():
        # Every bit of the 17 bytes that precede each CRC, and one of each other byte.
        size = len(rig.stored[0].data)
        for bit in range(8 * path.stat().st_size):
            if bit // 8 % size < 17 or bit % 9 == 0:
                flip(path, bit)
                rig.reopen()
                with pytest.raises(DamagedLogError, match=f"{path} (is damaged|has no|ends)"):
                    copy_checked(rig.log, max_bytes)
                flip(path, bit)
                if rig.snapshot() != sound:
                    rig.restore(sound)
