"""The native table of keys and its fallback give the same answers."""

import mmap
import random

import pytest

from ottla.protocol.records import _kernel
from ottla.protocol.records.batch import HEADER_BYTES, build_batch
from ottla.protocol.records.keys import NativeKeyTable, PythonKeyTable
from ottla.protocol.records.record import Record


def batch_at(offset, pairs):
    batch, header = build_batch([Record(0, len(v or b"") * 99, k, v) for k, v in pairs])
    return header._replace(base_offset=offset), batch[HEADER_BYTES:]


@pytest.mark.parametrize("seed", range(5))
def test_both_tables_agree(seed):
    choose = random.Random(seed)
    keys = [None, *(bytes(n) for n in range(40)), *(choose.randbytes(n) for n in range(1, 200))]
    values = [None, b"", b"v", bytes(300)]
    log = [
        batch_at(n * 10, [(choose.choice(keys), choose.choice(values)) for _ in range(10)])
        for n in range(100)
    ]
    answers = []
    for table in (NativeKeyTable(len(keys)), PythonKeyTable(len(keys))):
        for header, body in log[:80]:
            table.remember(header, body)
        answers.append([table.room, *(table.sift(*one, n < 40) for n, one in enumerate(log))])
    assert answers[0] == answers[1]


def test_the_digest_is_siphash():
    """The first of the published vectors for 128 bits: key 00..0f and an empty message."""
    table = mmap.mmap(-1, 48)
    table[:16] = bytes(range(16))
    _kernel.remember(table, batch_at(0, [(b"", b"")])[1], 0)
    assert table[24:40].hex() == "a3817f04ba25a8e66df67214c7550293"


def test_the_kernel_refuses_what_it_cannot_hold_or_read():
    header, body = batch_at(0, [(b"%d" % n, b"value") for n in range(9)])
    with pytest.raises(ValueError, match="full"):
        NativeKeyTable(2).remember(header, body)
    for size in range(1, len(body) // 9):
        with pytest.raises(ValueError, match="malformed"):
            NativeKeyTable(9).remember(header, body[:size])
        with pytest.raises(ValueError, match="malformed"):
            NativeKeyTable(9).sift(header, body[:size], False)
