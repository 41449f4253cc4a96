"""Creates topics on any broker, through the admin API."""

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from compat_tests.harness.waiting import wait_until


def admin_client(broker):
    """confluent-kafka's admin client. Use it in `with`, or it keeps on reconnecting."""
    return AdminClient({"bootstrap.servers": broker.bootstrap_servers})


def create_topic(broker, name, partitions=1, configs=None):
    """Creates a topic and returns its name once every partition can take writes."""
    config = {key: str(value) for key, value in (configs or {}).items()}
    topic = NewTopic(name, partitions, 1, config=config)
    with admin_client(broker) as admin:
        admin.create_topics([topic], request_timeout=30)[name].result()
        wait_until(lambda: _has_leaders(admin, name, partitions), f"{name} to have leaders")
    return name


def end_offsets(broker, topic, partitions=1):
    """The latest offset of each partition, in order."""
    with admin_client(broker) as admin:
        return _end_offsets(admin, topic, partitions)


def _end_offsets(admin, topic, partitions):
    latest = {TopicPartition(topic, index): OffsetSpec.latest() for index in range(partitions)}
    answers = admin.list_offsets(latest, request_timeout=30)
    return [answers[partition].result().offset for partition in latest]


def _has_leaders(admin, topic, partitions):
    # Kafka names a leader in its metadata a moment before that leader opens the log.
    try:
        return min(_end_offsets(admin, topic, partitions)) >= 0
    except KafkaException:
        return False
