"""A share group's offsets are as private as their topics."""

from contextlib import closing
from types import SimpleNamespace

from harness.groups.client import Group
from harness.groups.share_offsets import alter, delete, progress
from harness.requests.client import Client
from harness.requests.grants import acl, grant
from ottla.broker.api.needs import GROUP, TOPIC, Operation
from ottla.protocol.errors import ErrorCode
from ottla.protocol.schema import ZERO_ID

DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED


def test_only_the_offsets_of_allowed_topics_are_shown_or_changed(secured, unique_name):
    with (
        Client(secured.broker.address) as client,
        closing(Group(secured.broker, unique_name())) as group,
        secured.connect("alice") as connection,
    ):
        own, hidden = client.new_topic(), client.new_topic()
        assert alter(group, own, {0: 0}) == alter(group, hidden, {0: 0}) == [0]
        grant(
            secured,
            acl("alice", Operation.READ, GROUP, group.name),
            acl("alice", Operation.DELETE, GROUP, group.name),
            acl("alice", Operation.READ, TOPIC, own.name),
        )
        alice = SimpleNamespace(name=group.name, call=connection.call)
        assert progress(alice) == {(own.name, 0): (0, 0)}
        assert progress(alice, {hidden.name: [0]}) == {(hidden.name, 0): DENIED}
        assert alter(alice, hidden, {0: 5}) == [DENIED]
        assert delete(alice, own, hidden) == [(hidden.name, ZERO_ID, DENIED), (own.name, own.id, 0)]
        assert progress(group) == {(hidden.name, 0): (0, 0)}
