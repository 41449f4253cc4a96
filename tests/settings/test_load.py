import socket
from pathlib import Path

import pytest

from ottla.broker.settings import (
    BrokerSettings,
    Listener,
    SettingError,
    describe_broker,
    listen_overrides,
    load_settings,
)
from ottla.broker.settings.environment import settings_in

KRAFT = """
process.roles=broker,controller
node.id=3
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://kafka.example:9092,CONTROLLER://kafka.example:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:SSL,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL
num.io.threads=8
log.dirs=/var/kafka
log.retention.hours=48
"""
TWO_LISTENERS = """
listeners=INSIDE://:9092,OUTSIDE://:9094
advertised.listeners=OUTSIDE://outside.example:19094,INSIDE://inside.example:9092
listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
inter.broker.listener.name=INSIDE
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getfqdn", lambda: "machine.example")

    def load(file="", overrides=None, **environment):
        Path("server.properties").write_text(file)
        return load_settings(Path("server.properties"), environment, overrides or {})

    return load


def addresses(listeners):
    return [listener.address for listener in listeners]


def test_with_nothing_given_the_broker_stays_on_loopback():
    settings, ignored = load_settings(None, {}, {})
    assert settings.listeners == [Listener("PLAINTEXT", "127.0.0.1", 9092)]
    assert settings.advertised_listeners == settings.listeners
    assert (settings.node_id, settings.data_dir) == (1, Path("ottla-data"))
    assert settings.zookeeper_connect is None
    assert ignored == []


def test_a_kraft_file_loads_without_its_controller(load):
    settings, ignored = load(KRAFT)
    assert settings.listeners == [Listener("PLAINTEXT", "", 9092)]
    assert settings.advertised_listeners == [Listener("PLAINTEXT", "kafka.example", 9092)]
    assert settings.for_topic({}).retention_ms == 48 * 3_600_000
    assert ignored == [
        "process.roles",
        "controller.quorum.bootstrap.servers",
        "controller.listener.names",
        "num.io.threads",
        "the controller listener CONTROLLER://:9093",
    ]


@pytest.mark.parametrize(
    "variables",
    [
        {"KAFKA_CONTROLLER_QUORUM_VOTERS": "1@a:9093,2@b:9093,3@c:9093"},
        {"KAFKA_CFG_CONTROLLER_QUORUM_VOTERS": "1@a:9093, 2@b:9093"},
        {"KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS": "a:9093,b:9093,c:9093"},
        {"KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9093"},
        {"KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS": "localhost:9095"},
        # An address for examples, which no machine has.
        {"KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS": "192.0.2.1:9093"},
        {"KAFKA_CONTROLLER_QUORUM_VOTERS": "9@controller:9093", "KAFKA_PROCESS_ROLES": "broker"},
    ],
)
def test_one_of_several_kraft_nodes_needs_a_shared_store(load, variables):
    with pytest.raises(
        SettingError, match=r"\(KAFKA_\w+\).* zookeeper.connect .*metadata.store.path"
    ):
        load(KRAFT, **variables)
    assert load(KRAFT, KAFKA_ZOOKEEPER_CONNECT="zk:2181", **variables)[0].zookeeper_connect
    assert load(KRAFT, {"metadata.store.path": "/m.db"}, **variables)[0].metadata_store_path


def test_a_single_voter_is_a_single_broker(load):
    assert load(KRAFT, KAFKA_CONTROLLER_QUORUM_VOTERS="3@localhost:9093,")[0].node_id == 3
    for own in ("kafka.example:9093", "127.0.0.1:9093"):
        assert load(KRAFT, KAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=own)[0].node_id == 3


def test_a_zookeeper_era_file_loads(load):
    settings, ignored = load("broker.id=0\nzookeeper.connect=a:2181,b:2181/kafka\nlog.dir=/k")
    assert (settings.node_id, settings.data_dir, ignored) == (0, Path("/k"), [])
    assert settings.zookeeper_connect == "a:2181,b:2181/kafka"
    assert settings.zookeeper_connection_timeout_ms == settings.zookeeper_session_timeout_ms


def test_overrides_beat_variables_which_beat_the_file(load):
    file = "num.partitions=2"
    assert load(file)[0].num_partitions == 2
    assert load(file, KAFKA_NUM_PARTITIONS="3")[0].num_partitions == 3
    assert load(file, KAFKA_NUM_PARTITIONS="3", KAFKA_CFG_NUM_PARTITIONS="4")[0].num_partitions == 4
    assert load(file, {"num.partitions": "5"}, KAFKA_CFG_NUM_PARTITIONS="4")[0].num_partitions == 5


@pytest.mark.parametrize("flip", [False, True])
def test_an_override_beats_the_other_spelling(load, flip):
    spellings = [("node.id", "log.dirs"), ("broker.id", "log.dir")]
    (file_id, file_dir), (flag_id, flag_dir) = spellings[:: -1 if flip else 1]
    settings, _ = load(f"{file_id}=2\n{file_dir}=/a,/b", {flag_id: "7", flag_dir: "/c"})
    assert (settings.node_id, settings.broker_id, settings.data_dir) == (7, 7, Path("/c"))


def test_broker_id_minus_one_is_unset(load):
    assert load("node.id=4", KAFKA_BROKER_ID="-1")[0].node_id == 4


def test_variables_with_other_uses_are_skipped(load):
    settings, ignored = load(
        KAFKA_HEAP_OPTS="-Xmx1G",
        KAFKA_OPTS="-Dx",
        KAFKA_HOME="/opt/kafka",
        KAFKA_LOG4J_LOGGERS="kafka=WARN",
        KAFKA_BOOTSTRAP_SERVERS="kafka:9092",
        KAFKA_COMPRESSION_TYPE="none",
        KAFKA_PORT="tcp://kafka:9092",
        KAFKA_PORT_9092_TCP_PORT="9092",
        KAFKA_BROKER_SERVICE_HOST="kafka",
        KAFKA_NODE_ID="",
        NUM_PARTITIONS="9",
    )
    assert (settings, ignored) == (BrokerSettings(), [])


def test_underscores_in_variables():
    assert list(settings_in({"KAFKA_A_B__C___D": "1"})) == [("a.b_c-d", "1", "KAFKA_A_B__C___D")]


def test_an_advertised_variable_alone_opens_its_ports_as_the_images_do(load):
    settings, _ = load(KAFKA_ADVERTISED_LISTENERS="PLAINTEXT://kafka:29092")
    assert settings.listeners == [Listener("PLAINTEXT", "", 29092)]
    settings, _ = load("advertised.listeners=PLAINTEXT://kafka:29092")
    assert addresses(settings.listeners) == ["127.0.0.1:9092"]


@pytest.mark.parametrize(
    ("listeners", "advertised"),
    [
        ("PLAINTEXT://:9092", "machine.example:9092"),
        ("PLAINTEXT://0.0.0.0:9092", "machine.example:9092"),
        ("PLAINTEXT://[::]:9092", "machine.example:9092"),
        ("plaintext://[::1]:0", "[::1]:0"),
    ],
)
def test_a_listener_advertises_itself_or_the_machine(load, listeners, advertised):
    assert addresses(load(f"listeners={listeners}")[0].advertised_listeners) == [advertised]


@pytest.mark.parametrize(
    ("file", "listen", "advertise", "listening", "advertised"),
    [
        ("", "9093", None, ["127.0.0.1:9093"], ["127.0.0.1:9093"]),
        ("", "[::1]:0", None, ["[::1]:0"], ["[::1]:0"]),
        ("", "0.0.0.0", "a.example", ["0.0.0.0:9092"], ["a.example:9092"]),
        ("", "0.0.0.0:1", "2", ["0.0.0.0:1"], ["machine.example:2"]),
        (KRAFT, "127.0.0.1:9093", None, ["127.0.0.1:9093"], ["127.0.0.1:9093"]),
        (KRAFT, ":9095", None, [":9095"], ["kafka.example:9095"]),
        (KRAFT, None, "b.example:1", [":9092"], ["b.example:1"]),
        (TWO_LISTENERS, "a:1", None, ["a:1", ":9094"], ["a:1", "outside.example:19094"]),
    ],
)
def test_flags_move_the_first_listener(load, file, listen, advertise, listening, advertised):
    settings, _ = load(file, listen_overrides(listen, advertise))
    assert addresses(settings.listeners) == listening
    assert addresses(settings.advertised_listeners) == advertised


def test_listen_keeps_an_address_advertised_on_the_same_command_line(load):
    overrides = {"advertised.listeners": "PLAINTEXT://proxy:1", **listen_overrides("a:2", None)}
    assert addresses(load("", overrides)[0].advertised_listeners) == ["proxy:1"]


def test_a_bad_value_is_reported_with_its_origin(load):
    allowed = r"\. It must be a 32-bit whole number, at least 1\.$"
    start = r"^Invalid value 'three' for num\.partitions "
    with pytest.raises(SettingError, match=start + r"\(server.properties, line 2\)" + allowed):
        load("# note\nnum.partitions=three")
    with pytest.raises(SettingError, match=start + r"\(KAFKA_NUM_PARTITIONS\)" + allowed):
        load(KAFKA_NUM_PARTITIONS="three")
    with pytest.raises(SettingError, match=start + r"\(command line\)" + allowed):
        load("", {"num.partitions": "three"})
    with pytest.raises(SettingError, match=r"'a:99999' for --listen\. It must be HOST:PORT"):
        load("", listen_overrides("a:99999", None))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("log.dirs=/a,/b", "one folder"),
        ("log.dirs=", "one folder"),
        ("log.dirs=C:/kafka/data", "Windows path"),
        (r"log.dirs=.\temp\new", "Windows path"),
        ("log.dirs=${env:DATA}", "not expanded"),
        ("num.partitions=1\\n2", "whole number"),
        ("num.partitions=2147483648", "32-bit"),
        ("delete.topic.enable=yes", "true or false"),
        ("log.segment.bytes=1024", "at least 1048576"),
        ("log.retention.hours=0", "above 0"),
        ("node.id=1\nbroker.id=2", "must equal node.id"),
        ("group.max.session.timeout.ms=10", "at least group.min.session.timeout.ms"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=", "must name a listener"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "PLAINTEXT is there twice"),
        ("listeners=INSIDE://:1", "add INSIDE:PLAINTEXT"),
        (TWO_LISTENERS.replace(":9094", ":9092"), "9092 is there twice"),
        ("advertised.listeners=OTHER://a:1", "one of the names in listeners"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "cannot connect"),
        ("inter.broker.listener.name=OTHER", "one of the names in listeners"),
        ("listeners=C://:9093\ncontroller.listener.names=C", "KRaft controller"),
        ("security.inter.broker.protocol=SSL", "uses PLAINTEXT"),
        ("authorizer.class.name=com.example.Authorizer", "classes cannot be loaded"),
        ("replica.selector.class=com.example.Selector", "RackAwareReplicaSelector"),
        ("sasl.enabled.mechanisms=GSSAPI", "list of: PLAIN"),
        ("ssl.cipher.suites=TLS_AES_128_GCM_SHA256", "does not support the security setting"),
        ("ssl.client.autth=required", "Did you mean ssl.client.auth"),
        ("listener.name.other.ssl.client.auth=required", "none of the listeners"),
        ("zookeeper.set.acl=true", "needs zookeeper.connect"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start_in_one_line(load, file, cause):
    with pytest.raises(SettingError, match=cause) as caught:
        load(file)
    assert "\n" not in str(caught.value)


def test_listen_does_not_turn_a_secure_listener_into_a_plain_one(load):
    settings, _ = load("listeners=SSL://:9093", listen_overrides("127.0.0.1:9092", None))
    assert settings.listener_protocols == {"SSL": "SSL"}


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("num.partitons=3", "num.partitons (did you mean num.partitions?)"),
        ("NUM_PARTITIONS=3", "NUM_PARTITIONS (did you mean num.partitions?)"),
        ("retention.ms=3", "retention.ms (did you mean log.retention.ms?)"),
        ("log.retention.days=3", "log.retention.days (did you mean log.retention.ms?)"),
        ("queued.max.requests=3", "queued.max.requests"),
        ("log.preallocate=true", "log.preallocate"),
        ("log.cleaner.threads=2", "log.cleaner.threads"),
        (
            "log.retention.ms=1\nlog.retention.hours=1",
            "log.retention.hours (log.retention.ms is set)",
        ),
    ],
)
def test_a_setting_without_effect_is_named(load, file, entry):
    assert load(file)[1] == [entry]


def test_secrets_are_never_repeated(load):
    file = (
        'ssl.key.password=hunter2\nsasl.jaas.config=Module required\n password="hunter2";\nhunter2'
    )
    settings, ignored = load(file, KAFKA_SSL_KEYSTORE_PASSWORD="hunter2")
    assert len(ignored) == 2
    assert "hunter2" not in repr((settings, ignored, describe_broker(settings)))
    with pytest.raises(SettingError, match=r"\[hidden\] for num.partitions"):
        load("num.partitions=3\\\nssl.key.password=hunter2")
