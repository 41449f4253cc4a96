"""Reads batch headers straight from a broker's segment files, with none of ottla's code."""

import struct
from typing import NamedTuple

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
_HEADER = struct.Struct(">qi9xh20xqhii")
_BYTES_BEFORE_LENGTH_COUNTS = 12


class StoredBatch(NamedTuple):
    base_offset: int
    codec: str
    producer_id: int
    base_sequence: int
    record_count: int


def segment_files(broker, topic, partition=0, suffix=".log"):
    return sorted((broker.data_dir / f"{topic}-{partition}").glob(f"*{suffix}"))


def stored_batches(broker, topic, partition=0):
    batches = []
    for path in segment_files(broker, topic, partition):
        data = path.read_bytes()
        position = 0
        while position < len(data):
            offset, length, attributes, producer_id, _, sequence, count = _HEADER.unpack_from(
                data, position
            )
            batches.append(
                StoredBatch(offset, CODECS[attributes & 7], producer_id, sequence, count)
            )
            position += _BYTES_BEFORE_LENGTH_COUNTS + length
    return batches
