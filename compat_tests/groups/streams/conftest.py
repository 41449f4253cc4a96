import pytest

from compat_tests.conftest import running_broker
from compat_tests.wire.test_configs import GROUP, Configs
from harness.groups.streams import PROMPT, Thread, subtopology, topology
from ottla.protocol.errors import ErrorCode

SETTINGS = PROMPT | {
    "group.streams.max.size": 4,
    "group.streams.topology.description.plugin.class": (
        "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin"
    ),
}


@pytest.fixture(scope="package")
def broker(pytestconfig, tmp_path_factory):
    """In place of the shared broker, whose members would wait seconds for each step."""
    with running_broker(pytestconfig, tmp_path_factory.mktemp("broker"), SETTINGS) as prompt:
        yield prompt


@pytest.fixture
def new_topic(new_topic, broker, open_group):
    """Kafka's coordinator learns of a topic a moment after its broker does."""

    def create(partitions=1):
        topic = new_topic(partitions)
        reader = Thread(open_group(broker), topology(subtopology("0", topic)))
        reader.join().wait_for(partitions).leave()
        return topic

    return create


@pytest.fixture
def source(new_topic):
    return new_topic(4)


@pytest.fixture
def stateless(source):
    return topology(subtopology("0", source))


@pytest.fixture
def stateful(source):
    return topology(subtopology("0", source, changelogs=[f"{source}-changelog"]))


@pytest.fixture
def configure(broker, group):
    """`configure({name: text})` replaces the group's settings."""
    with Configs(broker.address) as configs:

        def replace(overrides):
            assert configs.replace(GROUP, group.name, overrides) == ErrorCode.NONE
            for name, text in overrides.items():
                configs.wait_for(GROUP, group.name, name, text)

        yield replace
