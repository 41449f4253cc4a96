import logging
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import trio
from kazoo.client import KazooClient
from kazoo.protocol.serialization import Sync
from kazoo.protocol.states import KeeperState
from kazoo.security import make_digest_acl

from harness.zookeeper import ZooKeeper
from harness.zookeeper_proxy import open_proxy
from ottla.controller.store.interface import (
    Create,
    OverQuotaError,
    SessionLostError,
    StoreError,
    StoreUnavailableError,
)
from ottla.controller.store.zookeeper import open_zookeeper
from ottla.controller.store.zookeeper.client import OneSessionClient
from ottla.controller.store.zookeeper.connect_string import parse_connect
from ottla.controller.store.zookeeper.security import ZooKeeperSecurity
from tests.store.sessions import open_at, soon, wait_gone

GET_DATA, MULTI, MULTI_READ = 4, 14, 22
TIMED_OUT, OVER_QUOTA, THROTTLED = -122, -125, -127


@pytest.fixture
def location(zookeeper, chroot):
    return zookeeper.address + chroot


@pytest.fixture
async def proxy(zookeeper):
    async with open_proxy(zookeeper.port) as running:
        yield running


@contextmanager
def plain_kazoo(address, **options):
    client = KazooClient(address, **options)
    client.start()
    try:
        yield client
    finally:
        client.stop()
        client.close()


@pytest.fixture
def dead_host(monkeypatch):
    """Its listen queue is full, so packets to it vanish. Servers are tried in the given order."""
    monkeypatch.setattr("kazoo.protocol.connection.random.shuffle", lambda hosts: None)
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        yield "{}:{}".format(*listener.getsockname())


@pytest.mark.parametrize(
    ("connect", "parsed"),
    [
        ("zk", ("zk:2181", "")),
        ("a:1, b.example:2/", ("a:1,b.example:2", "")),
        ("[::1]:2182,10.0.0.1/kafka/one", ("[::1]:2182,10.0.0.1:2181", "/kafka/one")),
    ],
)
def test_a_connect_string_is_servers_and_a_chroot(connect, parsed):
    assert parse_connect(connect) == parsed


@pytest.mark.parametrize(
    "connect",
    ["", "/a", "a:", "a:x", "a:0", "a:70000", "a,,b", "a..b", "[:]", "zk://a:1", "a/b/", "a\nb"],
)
def test_a_malformed_connect_string_is_one_clear_line(connect):
    with pytest.raises(StoreError, match=r"\ABad ZooKeeper address .* Write HOST:PORT.*\Z"):
        parse_connect(connect)


@pytest.mark.parametrize("listening", [False, True])
async def test_an_unreachable_server_is_one_clear_line_and_no_noise(listening, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        if listening:
            mute.listen()
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        with pytest.raises(StoreUnavailableError, match=rf"\ACould not reach .*{address}.*\Z"):
            async with open_zookeeper(address, session_timeout_ms=6000, connection_timeout_ms=300):
                pass
    assert (caplog.text, capfd.readouterr().err) == ("", "")


def test_the_embedded_store_and_the_tree_command_do_not_import_kazoo():
    code = "import sys, ottla.cli.tree, ottla.controller.store.embedded; print(sorted(sys.modules))"
    assert "kazoo" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.java
async def test_other_clients_share_the_nodes_under_a_nested_chroot(zookeeper, chroot, store):
    await store.multi([Create("/ours", b"1")])
    with plain_kazoo(zookeeper.address) as kazoo:
        assert kazoo.get(f"{chroot}/ours")[0] == b"1"
        kazoo.create(f"{chroot}/null", None)
    assert (await store.get("/null")).data == (await store.get_many(["/null"]))[0].data == b""


@pytest.mark.java
async def test_a_forbidden_node_is_an_error_and_not_a_missing_one(location, store):
    with plain_kazoo(location) as kazoo:
        kazoo.create("/private", acl=[make_digest_acl("user", "password", all=True)])
    for call, argument in [
        (store.get, "/private"),
        (store.get_many, ["/", "/private"]),
        (store.multi, [Create("/private/child")]),
    ]:
        with pytest.raises(StoreError, match="ACLs forbid"):
            await call(argument)


@pytest.mark.java
async def test_a_session_and_its_watches_survive_a_server_restart(tmp_path):
    with ZooKeeper(tmp_path) as server:
        async with open_at(server.address) as store:
            await store.multi([Create("/mine", ephemeral=True)])
            await store.get("/mine", (changed := trio.Event()).set)
            server.stop()
            await trio.to_thread.run_sync(server.start)
            await soon(changed.wait)
            assert (await store.get("/mine")).owner == store.session_id


@pytest.mark.java
async def test_a_change_during_a_disconnection_is_not_missed(proxy, chroot, other):
    async with open_at(proxy.address + chroot) as store:
        await store.children("/", (changed := trio.Event()).set)
        proxy.accepting = False
        proxy.cut()
        await other.multi([Create("/a")])
        proxy.accepting = True
        await soon(changed.wait)
        assert await store.children("/") == ["a"]


@pytest.mark.java
async def test_a_lost_reply_repeats_a_read_but_never_a_write(proxy, chroot):
    async with open_at(proxy.address + chroot) as store:
        proxy.cut_at_reply_to = MULTI
        with pytest.raises(StoreUnavailableError):
            await store.multi([Create("/n", b"once", sequential=True)])
        (name,) = await store.children("/")
        proxy.cut_at_reply_to = GET_DATA
        assert (await store.get(f"/{name}")).data == b"once"
        assert proxy.opcodes.count(GET_DATA) == 2


@pytest.mark.java
async def test_a_busy_session_is_given_up_while_the_network_is_still_cut(proxy, chroot, other):
    async def call_until_lost():
        with pytest.raises(SessionLostError):
            await store.get("/mine")

    async with open_at(proxy.address + chroot, timeout_ms=2000) as store:
        await store.multi([Create("/mine", ephemeral=True)])
        proxy.accepting = False
        proxy.go_silent()
        async with trio.open_nursery() as nursery:
            # More than kazoo could queue without blocking the loop.
            for _ in range(1000):
                nursery.start_soon(call_until_lost)
            await soon(store.wait_lost)
        proxy.accepting = True
        with pytest.raises(SessionLostError):
            await store.multi([Create("/late")])
        await wait_gone(other, "/mine")
        assert await other.children("/") == []


def test_requests_that_broken_connections_dropped_never_make_a_later_one_block():
    heard = Mock()
    client = OneSessionClient("127.0.0.1:1", 2000, ZooKeeperSecurity(), heard)
    kazoo, (reader, writer) = client._kazoo, socket.socketpair()
    # Never started, so that nothing takes requests off the queue.
    kazoo._state, kazoo._connection._read_sock = KeeperState.CONNECTED, reader
    kazoo._connection._write_sock = writer
    with reader, writer:
        writer.setblocking(False)
        for _ in range(20):
            heard.reset_mock()
            for _ in range(100):
                client.send(Sync("/"), heard)
            kazoo._notify_pending(KeeperState.CONNECTING)
            names = [name for name, _, _ in heard.mock_calls]
            assert names == ["on_disconnected", *["set_exception"] * 100]


@pytest.mark.java
async def test_a_silent_connection_is_replaced_in_time_to_keep_the_session(proxy, chroot):
    async with open_at(proxy.address + chroot, timeout_ms=4000) as store:
        await store.multi([Create("/mine", ephemeral=True)])
        proxy.go_silent()
        assert (await store.get("/mine")).owner == store.session_id


@pytest.mark.java
async def test_a_session_that_the_server_ended_is_not_replaced_by_a_new_one(proxy, chroot, other):
    async with open_at(proxy.address + chroot) as store:
        await store.multi([Create("/mine", ephemeral=True)])
        credentials = store.session._client._kazoo.client_id
        proxy.accepting = False
        proxy.cut()

        def end_session():
            with plain_kazoo(other.session._hosts, client_id=credentials):
                pass

        await trio.to_thread.run_sync(end_session)
        proxy.accepting = True
        with pytest.raises(SessionLostError, match="the server ended it"):
            await store.multi([Create("/late")])
        await soon(store.wait_lost)
    assert await other.children("/") == []


@pytest.mark.java
@pytest.mark.parametrize("old_server", [False, True])
async def test_get_many_uses_multi_read_where_the_server_has_it(proxy, chroot, old_server):
    async with open_at(proxy.address + chroot) as store:
        await store.multi([Create("/a", b"1")])
        # Only now, as the refusal would overtake the answer to the session's first ping.
        proxy.unknown_opcode = MULTI_READ if old_server else None
        found, missing = await store.get_many(["/a", "/b"])
    assert (found.data, missing) == (b"1", None)
    assert (GET_DATA in proxy.opcodes) == old_server


@pytest.mark.long
async def test_a_server_that_accepts_and_stays_silent_is_tried_again_within_the_session(nursery):
    streams = []

    async def stay_silent(stream):
        streams.append(stream)
        if len(streams) == 2:
            opening.cancel()
        await trio.sleep_forever()

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, stay_silent, listeners)
    address = "{}:{}".format(*listeners[0].socket.getsockname())
    with trio.CancelScope() as opening:
        async with open_zookeeper(address, session_timeout_ms=20_000, connection_timeout_ms=19_000):
            pass
    assert opening.cancelled_caught


@pytest.mark.java
async def test_a_dead_host_does_not_fail_the_start(zookeeper, dead_host, chroot):
    hosts = ",".join([dead_host, zookeeper.address, zookeeper.address])
    timeouts = {"session_timeout_ms": 60_000, "connection_timeout_ms": 8000}
    async with open_zookeeper(hosts + chroot, **timeouts) as store:
        assert await store.children("/") == []


@pytest.mark.java
async def test_a_session_outlives_the_host_that_it_was_on(zookeeper, dead_host, proxy, chroot):
    hosts = ",".join([proxy.address, dead_host, zookeeper.address])
    async with open_at(hosts + chroot, timeout_ms=6000) as store:
        await store.multi([Create("/mine", ephemeral=True)])
        proxy.accepting = False
        proxy.go_silent()
        assert (await store.get("/mine")).owner == store.session_id


@pytest.mark.java
async def test_a_throttle_is_waited_out_and_a_quota_or_timeout_is_passing(proxy, chroot):
    async with open_at(proxy.address + chroot) as store:
        proxy.refusals = [THROTTLED, THROTTLED]
        await store.multi([Create("/a", b"1")])
        proxy.refusals = [THROTTLED, TIMED_OUT]
        assert (await store.get("/a")).data == b"1"
        for code, error in [(TIMED_OUT, StoreUnavailableError), (OVER_QUOTA, OverQuotaError)]:
            proxy.refusals = [code]
            with pytest.raises(error):
                await store.multi([Create("/b")])
        assert await store.children("/") == ["a"]
