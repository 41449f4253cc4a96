"""Differences that a client can meet in Produce and transactions."""

from compat_tests.differences.difference import Difference

DIFFERENCES = [
    Difference(
        "An `acks=all` write, a commit or a transaction",
        "[Waits for a sync](guarantees.md#when-records-reach-the-disk)",
        "Does not wait",
        "It survives a power cut",
    ),
    Difference(
        "An idempotent producer's retry after the broker restarts",
        "Recognizes any of the last five batches",
        "Recognizes only the last",
        "It prevents duplicates",
    ),
    Difference(
        "A batch that Java or librdkafka cannot read: several gzip members or LZ4 frames, an "
        "LZ4 dictionary id or empty block, zstd before 0.8, an invalid length, or over 100,000"
        " headers in a record",
        "INVALID_RECORD",
        "Stored, if Java can read it",
        "Consumers would get stuck or lose headers",
    ),
    Difference(
        "A zstd batch that decompresses to over 100 MB",
        "MESSAGE_TOO_LARGE. Above 33 MB, a batch that does not state its size is recompressed",
        "Stored",
        "librdkafka cannot read it by default",
    ),
    Difference(
        "InitProducerId while the id has an open transaction",
        "Waits for the abort, and succeeds",
        "CONCURRENT_TRANSACTIONS, until a retry succeeds",
        "The producer starts sooner",
    ),
    Difference(
        "InitProducerId from a fenced producer",
        "Refused",
        "Aborts the successor's transaction first",
        "A fenced producer must not affect its successor",
    ),
    Difference(
        "A write outside its transaction, while other producers are being verified",
        "INVALID_TXN_STATE, or TRANSACTION_ABORTABLE from Produce 11",
        "Either error, at any version",
        "Older clients do not know the newer code",
        lambda m: (
            m.api in ("Produce", "TxnOffsetCommit") and (m.ours, m.theirs) in [(48, 120), (120, 48)]
        ),
    ),
]
