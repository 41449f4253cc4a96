"""The five clients as fixtures."""

import pytest

from compat_tests.clients.members import GROUP_TIMEOUT_S, Member
from compat_tests.clients.samples import fill_partitions
from harness.drivers.aio import Aiokafka
from harness.drivers.confluent import Confluent
from harness.drivers.interface import Membership
from harness.drivers.java import Java
from harness.drivers.kafka_python import KafkaPython
from harness.drivers.kcat import Kcat
from harness.topics import committed_offsets
from harness.waiting import wait_until


@pytest.fixture(scope="session")
def clients():
    java = Java()
    yield {
        "kafka-python": KafkaPython(),
        "confluent-kafka": Confluent(),
        "aiokafka": Aiokafka(),
        "kcat": Kcat(),
        "java": java,
    }
    java.close()


@pytest.fixture
def client(request, clients):
    """The client that `for_each_client` names."""
    return clients[request.param]


@pytest.fixture
def tool(broker, clients):
    """Runs a tool against the broker, checks its exit status and returns what it printed."""

    def run(name, arguments="", status=0):
        connection = ["--bootstrap-server", broker.bootstrap_servers]
        ended_with, output = clients["java"].tool(name, *connection, *arguments.split())
        assert ended_with == status, output
        return output

    return run


@pytest.fixture
def group(unique_name):
    return unique_name("group")


@pytest.fixture
def join(broker, group, tmp_path):
    """`join(client, topic=..., ...)` starts a member of `group`. See Membership for the options."""
    members = []

    def start(client, **options):
        options = {"bootstrap_servers": broker.bootstrap_servers, "group": group, **options}
        members.append(Member(client, Membership(**options), tmp_path / f"{len(members)}.log"))
        return members[-1]

    yield start
    for index, member in enumerate(members):
        member.kill()
        print(f"Output of member {index}:\n{member.output()[-2000:]}")


@pytest.fixture
def consumed_topic(broker, clients, new_topic, group, join):
    """A topic of 2 partitions with 10 records each, and a live member that has committed them."""
    topic = new_topic(2)
    member = join(clients["confluent-kafka"], topic=topic)
    fill_partitions(broker, topic, 2, 10)
    everything = {(topic, 0): 10, (topic, 1): 10}
    wait_until(lambda: committed_offsets(broker, group) == everything, "commits", GROUP_TIMEOUT_S)
    return topic, member
