import pytest

from harness.groups.shares import FROM_EARLIEST, Worker, configure
from harness.requests.batches import build
from harness.requests.client import Client


class Queue:
    """A topic, and a share group that reads it from the start."""

    def __init__(self, client, group, settings, partitions, topic_configs):
        self.client, self.group, self.partitions = client, group, range(partitions)
        self.topic = client.new_topic(topic_configs, partitions)
        configure(group, FROM_EARLIEST | (settings or {}))
        # Joining makes the state. Fetching needs no membership, so further workers skip it.
        self.worker = Worker(group, self.topic, self.partitions).join()

    def another_worker(self):
        return Worker(self.group, self.topic, self.partitions)

    def add(self, *batch_sizes, partition=0):
        for size in batch_sizes:
            self.client.append(self.topic, build(*[b"job"] * size), partition)
        return self


@pytest.fixture
def open_queue(open_group):
    clients = []

    def open_(broker, settings=None, partitions=1, topic_configs=None):
        clients.append(Client(broker.address))
        return Queue(clients[-1], open_group(broker), settings, partitions, topic_configs)

    yield open_
    for client in clients:
        client.close()


@pytest.fixture
def queue(broker, open_queue):
    return open_queue(broker)
