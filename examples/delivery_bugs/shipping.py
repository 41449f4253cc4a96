"""Adds each order to a set of parcels. Its bug: a commit before the work."""

from confluent_kafka import Consumer, KafkaException


def ship(servers, parcels, stop, fixed=False):
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": "shipping",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe(["orders"])
    while not stop.is_set():
        order = consumer.poll(0.05)
        if order is None or order.error():
            continue
        try:
            if fixed:
                parcels.add(order.value())  # An order may come twice, which a set forgives.
                consumer.commit(order, asynchronous=False)
            else:
                consumer.commit(order, asynchronous=False)
                parcels.add(order.value())
        except KafkaException as error:
            print(f"Lost the partition, so its next owner goes on from the last commit: {error}")
    consumer.close()
