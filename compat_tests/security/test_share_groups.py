"""A share group does not give away the names of topics."""

from contextlib import closing
from types import SimpleNamespace

from compat_tests.groups.share.members import Sharer, describe
from harness.groups.client import Group
from harness.requests.grants import acl, grant
from harness.topics import create_topic
from ottla.broker.api.needs import GROUP, TOPIC, Operation
from ottla.protocol.errors import ErrorCode

DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED


def test_a_hidden_topic_is_neither_subscribed_to_nor_described(secured, unique_name):
    own, hidden = (create_topic(secured.broker, unique_name()) for _ in range(2))
    with closing(Group(secured.broker, unique_name())) as group, secured.connect("alice") as link:
        grant(
            secured,
            acl("alice", Operation.READ, GROUP, group.name),
            acl("alice", Operation.DESCRIBE, TOPIC, own),
        )
        alice = SimpleNamespace(name=group.name, call=link.call)
        assert Sharer(alice, own, hidden).send().error_code == DENIED
        Sharer(alice, own).wait_for(1)
        assert len(describe(alice).members) == 1
        Sharer(group, hidden).wait_for(1)
        assert (describe(alice).error_code, describe(alice).members) == (DENIED, [])
