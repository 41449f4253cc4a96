"""A Streams group's topics are checked, and created, with its member's own rights."""

from types import SimpleNamespace

from harness.groups.streams import Thread, describe, subtopology, topology
from harness.requests.grants import acl, grant
from harness.topics import create_topic
from harness.waiting import wait_until
from ottla.broker.api.needs import GROUP, TOPIC, Operation
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest
from ottla.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic


def test_internal_topics_are_created_only_for_a_member_that_may(secured, unique_name):
    def exists():
        asked = MetadataRequest(topics=[MetadataRequestTopic(name=log)])
        asked.allow_auto_topic_creation = False
        return not alice.call(asked).topics[0].error_code

    def is_told():
        return any("Unauthorized to CREATE" in s.status_detail for s in thread.try_join().status)

    name = create_topic(secured.broker, unique_name("streams"))
    log = f"{name}-changelog"
    readers = [acl(user, Operation.READ, GROUP, name) for user in ("alice", "bob")]
    grant(secured, *readers, acl("alice", Operation.READ, TOPIC, name))
    with secured.connect("alice") as alice, secured.connect("bob") as bob:
        group = SimpleNamespace(name=name, call=alice.call)
        thread = Thread(group, topology(subtopology("0", name, changelogs=[log])))
        assert thread.try_join().error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED
        grant(secured, acl("alice", Operation.DESCRIBE, TOPIC, log))
        find = FindCoordinatorRequest(key=name)
        wait_until(lambda: not alice.call(find, 3).error_code, "a coordinator")
        wait_until(is_told, "the reason")
        assert not exists()
        hidden = describe(SimpleNamespace(name=name, call=bob.call))
        assert (hidden.error_code, hidden.topology) == (ErrorCode.TOPIC_AUTHORIZATION_FAILED, None)
        grant(secured, acl("alice", Operation.CREATE, TOPIC, log))
        wait_until(lambda: thread.try_join() and exists(), "the changelog")
