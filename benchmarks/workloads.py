"""What is measured, and the targets. To add rows to the table, add a Workload."""

import random
from dataclasses import dataclass

# Bounds on ottla's figure divided by Apache Kafka's.
MIN_THROUGHPUT_RATIO = 0.8
MIN_REPLICATED_RATIO = 0.7
MIN_TRANSACTIONAL_RATIO = 0.7
MAX_START_TIME_RATIO = 0.15
MAX_MEMORY_RATIO = 0.15

# Bounds on how long writes stop, in seconds, when a broker of three goes away.
FAILOVER_PARTITIONS = 3000
MAX_PAUSE_AFTER_DEATH_S = 1.0
MAX_PAUSE_AFTER_SHUTDOWN_S = 0.5

# A bound on the 99th percentile of produce latency while another topic is compacted.
COMPACTED_RECORDS = 10_000_000
MAX_COMPACTION_SLOWDOWN = 2

# A test's new broker, over a start of Apache Kafka.
MAX_CLEAN_BROKER_RATIO = 0.02

SUNK_RECORDS = 10_000_000
MIN_SINK_RATIO = 0.95
MIN_SHARE_OF_BARE_SPARK = 0.8
MAX_TENFOLD_TIME = 11
MAX_DRIVER_GROWTH = 1.2


@dataclass(frozen=True)
class Workload:
    """One idempotent producer fills a new topic with acks=all, then one consumer reads it."""

    name: str
    title: str
    client: str  # A key of benchmarks.clients.CLIENTS.
    batch_bytes: int = 1_000_000
    record_bytes: int = 100
    codec: str = "none"
    partitions: int = 4
    # The part of --records that it sends, so that a slow workload takes no longer than the rest.
    share_of_records: float = 1.0
    min_ratio: float | None = None
    brokers: int = 1
    transaction_ms: int | None = None
    has_tls: bool = False


WORKLOADS = [
    Workload("java", "Java, 1 MB batches", "java", min_ratio=MIN_THROUGHPUT_RATIO),
    Workload(
        "confluent",
        "confluent-kafka, 1 MB batches",
        "confluent",
        share_of_records=0.5,
        min_ratio=MIN_THROUGHPUT_RATIO,
    ),
    Workload("java-16k", "Java, 16 KB batches", "java", batch_bytes=16_384, share_of_records=0.5),
    Workload("java-lz4", "Java, 256 KB lz4 batches", "java", batch_bytes=262_144, codec="lz4"),
    Workload(
        "transactions",
        "Java, 1 MB batches, a commit every 100 ms",
        "java",
        min_ratio=MIN_TRANSACTIONAL_RATIO,
        transaction_ms=100,
    ),
    Workload(
        "transactions-short",
        "Java, 16 KB batches, a commit every 5 ms",
        "java",
        batch_bytes=16_384,
        share_of_records=0.3,
        min_ratio=MIN_TRANSACTIONAL_RATIO,
        transaction_ms=5,
    ),
    Workload(
        "tls", "TLS, Java, 1 MB batches", "java", min_ratio=MIN_THROUGHPUT_RATIO, has_tls=True
    ),
    Workload(
        "three",
        "3 replicas, Java, 1 MB batches",
        "java",
        partitions=6,
        min_ratio=MIN_REPLICATED_RATIO,
        brokers=3,
    ),
    Workload(
        "three-16k",
        "3 replicas, Java, 16 KB batches",
        "java",
        batch_bytes=16_384,
        partitions=6,
        share_of_records=0.3,
        min_ratio=MIN_REPLICATED_RATIO,
        brokers=3,
    ),
]


def payloads(record_bytes, count=10_000):
    """Lines like those of an event log, so that a codec has work to do and something to gain."""
    seeded = random.Random(0)
    for _ in range(count):
        line = ""
        while len(line) < record_bytes:
            action = seeded.choice(["view", "click", "search", "purchase", "sign-out"])
            line += f'{{"user":{seeded.randrange(10**7)},"action":"{action}",'
            line += f'"visit":"{seeded.getrandbits(64):016x}",'
            line += f'"page":"/items/{seeded.randrange(1000)}"}}'
        yield line[:record_bytes]
