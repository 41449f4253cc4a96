"""Checks every record of a batch: natively if the kernel was built, in Python otherwise."""

from ottla.protocol.records.record import MalformedRecordError, read_headers, skim_records

WELL_FORMED = -1


def scan_in_python(
    records: bytes | memoryview, count: int, base_timestamp: int, /
) -> tuple[int, int, int, bool, bool]:
    """Returns (bad index, least timestamp, greatest timestamp, any keyless, any misnumbered).

    The bad index is WELL_FORMED, the first malformed record's, or `count` if bytes are left over.
    """
    least, greatest = (1 << 63) - 1, -1
    keyless = misnumbered = False
    try:
        for index, record in enumerate(skim_records(records, count, 0, base_timestamp)):
            for _ in read_headers(record.packed_headers, index):
                pass
            least = min(least, record.timestamp)
            greatest = max(greatest, record.timestamp)
            keyless |= record.key is None
            misnumbered |= record.offset != index
    except MalformedRecordError as error:
        return error.index, 0, 0, False, False
    return WELL_FORMED, least, greatest, keyless, misnumbered


try:
    from ottla.protocol.records._kernel import scan as _native_scan
except ImportError:
    scan = scan_in_python
else:
    scan = _native_scan

IS_NATIVE = scan is not scan_in_python
