"""What clients push appears in /metrics."""

import contextlib

import confluent_kafka
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.brokers import OttlaBroker
from harness.commands import Ottla
from harness.drivers.java import Java
from harness.requests.batches import compress
from harness.requests.telemetry import CUMULATIVE, DELTA, Pusher, metric
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from tests.console.rig import Site

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("client metrics")]
HOSTILE = 'x"} 1\nottla_controller{a="\\'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(OttlaBroker(tmp_path_factory.mktemp("telemetry")))
    site.ottla = Ottla("-b", site.broker.bootstrap_servers)
    with site.broker:
        wanted = "metrics=org.apache.kafka.,t.", "interval.ms=100", "match=client_id=(?s)own-.*"
        site.ottla("configs", "set", "--client-metrics", "own", *wanted)
        yield site


def samples_of(site, client_id):
    return [
        (family.type, sample)
        for family in text_string_to_metric_families(site.request("/metrics").text)
        for sample in family.samples
        if sample.labels.get("client_id") == client_id
    ]


def values_of(site, client_id):
    return {sample.name: sample.value for _, sample in samples_of(site, client_id)}


@contextlib.contextmanager
def pusher_named(site, client_id):
    with Pusher(site.broker.address, client_id=client_id) as pusher:
        pusher.wait_until_wanted("org.apache.kafka.", "t.")
        yield pusher


def push_in_turn(pusher, payload, **fields):
    def outcome():
        code = pusher.push(payload, **fields)
        return code != ErrorCode.THROTTLING_QUOTA_EXCEEDED and [code]

    return wait_until(outcome, "the interval to pass")[0]


def test_deltas_add_up_and_other_values_are_replaced_with_every_codec(site):
    with pusher_named(site, "own-sums") as pusher:
        for number, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
            payload = metric("t.delta", 2, None, DELTA) + metric("t.level", number + 0.5)
            payload += metric("t.all.total", 10 * number, None, CUMULATIVE)
            payload += metric(f"t.only{number}", 1) + metric("t.unknown", float("nan"))
            payload += metric("unwanted", 1)
            assert push_in_turn(pusher, compress(codec, payload), compression_type=number) == 0
    assert {(kind, each.name, each.value) for kind, each in samples_of(site, "own-sums")} == {
        ("counter", "kafka_client_t_delta_total", 10),
        ("counter", "kafka_client_t_all_total", 40),
        ("gauge", "kafka_client_t_level", 4.5),
        ("gauge", "kafka_client_t_only4", 1),
    }


def test_a_clients_text_stays_text_and_cannot_pass_for_anothers(site):
    with pusher_named(site, f"own-{HOSTILE}") as pusher:
        labels = {"topic": HOSTILE, "user": "admin", "__name__": "up", 'a"b': "c", "1": "d"}
        assert pusher.push(metric(f"t.{HOSTILE}", 7, labels)) == 0
    [(_, sample)] = samples_of(site, f"own-{HOSTILE}")
    assert (sample.name, sample.value) == ("kafka_client_t_x_1_ottla_controller_a_", 7)
    assert len(sample.labels.pop("client_instance_id")) == 22
    assert sample.labels == {
        "client_id": f"own-{HOSTILE}",
        "client_software": "unknown unknown",
        "user": "ANONYMOUS",
        "topic": HOSTILE,
        "pushed_user": "admin",
        "pushed__name_": "up",
        "a_b": "c",
        "pushed_1": "d",
    }


def test_a_push_that_cannot_be_read_or_is_over_a_limit_spoils_nothing(site):
    with pusher_named(site, "own-bad") as pusher:
        payload = metric("t.long", 1, {"topic": "x" * 600})
        payload += metric("t.wide", 1, dict.fromkeys("abcdefghi", "x"))
        payload += b"".join(metric("t.many", n, {"n": str(n)}) for n in range(2005))
        assert pusher.push(payload) == 0
        bomb = compress("zstd", metric("t.x", 1) * 100_000)
        for payload, codec in (b"\xff", 0), (metric("t.x", 1), 1), (bomb, 4):
            assert push_in_turn(pusher, payload, compression_type=codec) == ErrorCode.INVALID_RECORD
    assert [each.value for _, each in samples_of(site, "own-bad")] == list(range(2000))
    assert site.metrics()["ottla_telemetry_dropped_points_total",] == 7


def test_librdkafka_pushes_and_the_command_lists_its_subscription(site):
    settings = {"bootstrap.servers": site.broker.bootstrap_servers, "client.id": "own-rdkafka"}
    name = "kafka_client_producer_connection_creation_total"
    with confluent_kafka.Producer(settings) as producer:
        producer.list_topics(timeout=60)
        wait_until(lambda: name in values_of(site, "own-rdkafka"), "a push")
    samples = [sample for _, sample in samples_of(site, "own-rdkafka")]
    assert all(each.labels["client_software"].startswith("confluent-kafka") for each in samples)
    assert "1" in {each.labels.get("node_id") for each in samples}
    row = ["own", "org.apache.kafka.,t.", "100", "client_id=(?s)own-.*"]
    assert row in site.ottla("configs", "list", "--client-metrics").rows


@pytest.mark.java
def test_java_pushes_what_kafkas_tool_has_subscribed_to(site):
    def tool(name, arguments):
        server = "--bootstrap-server", site.broker.bootstrap_servers
        status, output = java.tool(name, *server, *arguments.split())
        assert status == 0, output
        return output

    with contextlib.closing(Java()) as java:
        wanted = "--metrics * --interval 100 --match client_software_name=apache-kafka-java"
        tool("ClientMetricsCommand", f"--alter --name java {wanted}")
        assert "interval.ms=100" in tool("ClientMetricsCommand", "--describe --name java")
        load = "--topic sent --num-records 20 --record-size 1 --throughput 10"
        tool("ProducerPerformance", f"{load} --command-property client.id=java")
        sent = values_of(site, "java")["kafka_client_producer_topic_record_send_total"]
        assert 0 < sent <= 20
        assert "java" in tool("ClientMetricsCommand", "--list").split()
        tool("ClientMetricsCommand", "--delete --name java")
        assert "java" not in tool("ClientMetricsCommand", "--list").split()
