"""Takes orders, and writes each to a topic. Its bug: retries without idempotence."""

from confluent_kafka import Producer


def place(servers, orders, fixed=False):
    # If a reply is lost, the client writes again. Only an idempotent retry is known as one.
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": fixed})
    errors = []
    for order in orders:
        producer.produce("orders", order, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
    if any(errors):
        raise RuntimeError(f"Not all orders were written: {errors}")
