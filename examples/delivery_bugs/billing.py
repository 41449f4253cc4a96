"""Writes an invoice for each order, in a transaction. Its bug: offsets outside the transaction."""

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition


def bill(servers, stop, fixed=False):
    producer = Producer({"bootstrap.servers": servers, "transactional.id": "billing"})
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": "billing",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "heartbeat.interval.ms": 500,
        }
    )
    producer.init_transactions()
    consumer.subscribe(["orders"])
    while not stop.is_set():
        order = consumer.poll(0.05)
        if order is None or order.error():
            continue
        done = [TopicPartition(order.topic(), order.partition(), order.offset() + 1)]
        producer.begin_transaction()
        producer.produce("invoices", b"invoice for " + order.value())
        try:
            if fixed:
                member = consumer.consumer_group_metadata()
                retrying(producer.send_offsets_to_transaction, done, member)
                retrying(producer.commit_transaction)
            else:
                retrying(producer.commit_transaction)
                consumer.commit(offsets=done, asynchronous=False)
        except KafkaException as error:
            if error.args[0].fatal():
                raise
            print(f"Going on from the last commit: {error}")
            if error.args[0].txn_requires_abort():
                retrying(producer.abort_transaction)
                consumer.seek(TopicPartition(order.topic(), order.partition(), order.offset()))
    consumer.close()


def retrying(step, *arguments):
    while True:
        try:
            return step(*arguments)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise
