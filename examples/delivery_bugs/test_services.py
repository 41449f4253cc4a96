"""Three services, each with a classic bug and with its fix. They need confluent-kafka.

pytest examples/delivery_bugs --kafka-fault=none     All six pass, as plain tests.
pytest examples/delivery_bugs                        The three bugs are found and explained.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import billing
import orders
import pytest
import shipping

pytestmark = [
    pytest.mark.kafka_faults,
    pytest.mark.parametrize("fixed", [False, True], ids=["buggy", "fixed"]),
]
ORDERS = [b"tea", b"cake"]


@contextmanager
def running(service, *arguments, fixed):
    stop = threading.Event()
    with ThreadPoolExecutor() as threads:
        result = threads.submit(service, *arguments, stop, fixed)
        try:
            yield
        finally:
            stop.set()
            result.result()


def test_each_order_is_written_once(kafka_broker, fixed):
    kafka_broker.create_topic("orders")
    orders.place(kafka_broker.bootstrap_servers, ORDERS, fixed)
    assert [record.value for record in kafka_broker.records("orders")] == ORDERS


def test_each_order_is_shipped(kafka_broker, fixed):
    kafka_broker.seed("orders", ORDERS)
    parcels = set()
    with running(shipping.ship, kafka_broker.bootstrap_servers, parcels, fixed=fixed):
        kafka_broker.wait_for_commit("shipping", "orders")
    assert parcels == set(ORDERS)


def test_each_order_is_billed_once(kafka_broker, fixed):
    kafka_broker.seed("orders", ORDERS)
    kafka_broker.create_topic("invoices")
    with running(billing.bill, kafka_broker.bootstrap_servers, fixed=fixed):
        kafka_broker.wait_for_commit("billing", "orders")
    invoices = [record.value for record in kafka_broker.records("invoices")]
    assert invoices == [b"invoice for tea", b"invoice for cake"]
