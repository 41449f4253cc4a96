"""A share group's worker needs to read the topic as well as the group."""

import contextlib

import pytest

from harness.groups import shares
from harness.groups.client import Group
from harness.groups.shares import ACCEPT, Worker, acquired_in, answers_in, batch
from harness.requests.batches import build
from harness.requests.client import Client
from harness.requests.grants import acl, grant
from ottla.broker.api.needs import GROUP, TOPIC, Operation
from ottla.protocol.errors import ErrorCode

pytestmark = pytest.mark.long


def test_the_groups_permission_alone_neither_fetches_nor_acknowledges(secured, unique_name):
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(secured.broker.address))
        group = stack.enter_context(contextlib.closing(Group(secured.broker, unique_name())))
        topic = client.new_topic()
        client.append(topic, build(b"secret"))
        shares.configure(group, shares.FROM_EARLIEST)
        worker = Worker(group, topic).join()
        worker.connection = stack.enter_context(secured.connect("bob"))
        grant(secured, acl("bob", Operation.READ, GROUP, group.name))

        answer = answers_in(worker.fetch())[0]
        assert (answer.error_code, len(answer.records)) == (ErrorCode.TOPIC_AUTHORIZATION_FAILED, 0)
        assert worker.acknowledge(batch(0, 0, ACCEPT)) == ErrorCode.TOPIC_AUTHORIZATION_FAILED

        grant(secured, acl("bob", Operation.READ, TOPIC, topic.name))
        assert acquired_in(worker.wait_for_records()) == [(0, 0, 1)]
        assert worker.acknowledge(batch(0, 0, ACCEPT)) == ErrorCode.NONE
