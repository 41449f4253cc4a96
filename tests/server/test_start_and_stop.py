"""What `ottla serve` says when it starts, and how it ends."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.ports import reserve_port
from harness.requests.batches import build
from harness.requests.client import metadata_request
from harness.waiting import wait_until
from ottla import __version__

each_signal = pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"]
)

KAFKA_PROPERTIES = """\
# A node that is both broker and controller.
process.roles=broker,controller
node.id=4
controller.quorum.bootstrap.servers=localhost:{controller_port}
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:{controller_port}
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=kraft-logs
num.partitions=3
offsets.topic.replication.factor=1
share.coordinator.threads=1
log.retention.hours=168
log.segment.bytes=1073741824
"""


def test_start_up_message_says_where_to_connect_and_where_the_data_is(serve, connect, data_dir):
    server = serve()
    client = connect(server)
    cluster_id = client.call(metadata_request()).cluster_id
    assert server.stdout.splitlines()[:4] == [
        f"ottla {__version__}: broker 1 is ready.",
        f"  bootstrap.servers  127.0.0.1:{server.address[1]}",
        f"  data               {data_dir} (0 topics)",
        f"  metadata           the embedded store, cluster {cluster_id}",
    ]
    assert server.stderr == ""
    client.new_topic()
    client.offsets_topic()
    server.stop()
    assert "(1 topic)" in serve().ready().stdout


def test_kafkas_properties_load_with_one_warning(serve, connect, tmp_path):
    port = reserve_port()
    properties = KAFKA_PROPERTIES.format(port=port, controller_port=reserve_port())
    (tmp_path / "server.properties").write_text(properties)
    server = serve("server.properties", listen=None)
    assert server.address == ("localhost", port)
    assert "broker 4 is ready" in server.stdout
    assert (tmp_path / "kraft-logs" / "meta.properties").exists()
    [warning] = server.stderr.splitlines()
    for name in ("process.roles", "num.io.threads", "share.coordinator.threads"):
        assert warning.count(name) == 1
    assert "num.partitions" not in warning
    client = connect(server)
    client.describe("new", allow_auto_topic_creation=True)
    assert len(client.wait_for_topic("new").partitions) == 3


@pytest.mark.long
@each_signal
def test_signal_stops_the_broker_cleanly_despite_waiting_clients(serve, connect, data_dir, number):
    server = serve()
    client = connect(server)
    topic = client.new_topic()
    client.append(topic, build())
    connect(server).send_bytes(b"\0\0\1\0half a request")
    server.stop(number)
    assert [line.split(" ", 2)[2] for line in server.stderr.splitlines()] == ["INFO Stopped."]
    assert "running.on=nothing" in (data_dir / "meta.properties").read_text()
    assert (data_dir / f"{topic.name}-0" / "checkpoint").exists()


@each_signal
def test_signal_while_the_settings_are_read_ends_the_start(serve, tmp_path, data_dir, number):
    os.mkfifo(tmp_path / "server.properties")
    server = serve("server.properties")
    # This returns once the broker has opened the other end.
    with open(tmp_path / "server.properties", "w"):
        server.stop(number)
    assert not data_dir.exists()


@pytest.mark.long
@each_signal
@pytest.mark.parametrize("newest_file", [".lock", "meta.properties", "metadata.db"])
def test_signal_during_the_first_start_leaves_a_usable_folder(serve, data_dir, newest_file, number):
    server = serve()
    wait_until((data_dir / newest_file).exists, newest_file)
    server.stop(number)
    assert serve().ready().stderr == ""


@pytest.mark.long
@each_signal
def test_second_signal_does_not_spoil_the_shutdown(serve_gated, connect, tmp_path, number):
    server = serve_gated(write_caching="true")
    client = connect(server)
    client.append(client.new_topic(), build())
    (tmp_path / "hold").touch()
    server.process.send_signal(number)
    wait_until((tmp_path / "held").exists, "the last sync")
    server.process.send_signal(number)
    (tmp_path / "hold").unlink()
    assert server.process.wait(60) == 0
    assert "Stopped." in server.stderr


@pytest.mark.long
@each_signal
def test_signal_under_load_keeps_every_acknowledged_record(serve, connect, number):
    server = serve()
    acknowledged = {}
    for configs in ({}, {"flush.messages": 1}, {"internal.segment.bytes": 2000}):
        acknowledged[connect(server).new_topic(configs)] = []

    def write(client, topic):
        with contextlib.suppress(ConnectionError):
            for count in range(100_000):
                if client.produce(topic, build(b"%d" % count)).error_code:
                    return
                acknowledged[topic].append(b"%d" % count)

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, connect(server), topic) for topic in acknowledged]
        wait_until(lambda: min(map(len, acknowledged.values())) > 50, "some writes")
        server.stop(number)
        for writer in writers:
            writer.result()
    again = serve()
    client = connect(again)
    for topic, values in acknowledged.items():
        found = []
        while len(found) < len(values) and (more := client.values(topic, len(found))):
            found += more
        assert found[: len(values)] == values
    assert again.stderr == ""


@pytest.mark.java
def test_broker_on_zookeeper_comes_back_after_a_stop_and_a_kill(
    zookeeper, serve, connect, data_dir
):
    def start(chroot="/kafka/one"):
        return serve("--zookeeper", zookeeper.address + chroot, zookeeper_session_timeout_ms=3000)

    server = start()
    topic = connect(server).new_topic()
    connect(server).append(topic, build(b"before the stop"))
    assert f"ZooKeeper at {zookeeper.address}/kafka/one" in server.stdout
    server.stop()
    assert not (data_dir / "metadata.db").exists()

    assert "holds no cluster" in start("/kafka/another").refusal()
    assert "the embedded store holds no cluster" in serve().refusal()

    server = start()
    connect(server).append(topic, build(b"before the kill"))
    server.kill()
    server = start()
    assert connect(server).values(topic) == [b"before the stop", b"before the kill"]
    zookeeper.stop()
    server.stop()
