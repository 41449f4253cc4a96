"""A broker on a real ZooKeeper that speaks TLS and asks for a login."""

import contextlib
import json

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from compat_tests.harness.brokers import OttlaBroker
from compat_tests.harness.ports import reserve_port
from compat_tests.harness.waiting import wait_until
from compat_tests.harness.wire import Connection
from compat_tests.harness.zookeeper import ZooKeeper
from compat_tests.security.grants import acl, filter_for
from ottla.broker.api.needs import GROUP, TOPIC, Operation
from ottla.protocol.messages.create_acls import CreateAclsRequest
from ottla.protocol.messages.describe_acls import DescribeAclsRequest
from ottla.protocol.security.acls import PatternType
from ottla.testing._issuer import Issuer

pytestmark = [pytest.mark.java, pytest.mark.differs("Kafka 4 has no ZooKeeper")]
MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"
READ = {"principal": "User:a", "permissionType": "Allow", "operation": "Read", "host": "*"}


def described(broker):
    with Connection(broker.address) as connection:
        found = connection.call(filter_for(DescribeAclsRequest, "a")).resources
    return {each.resource_name for each in found}


def test_acls_live_in_kafkas_znodes_which_only_the_brokers_can_then_change(tmp_path):
    issuer, secure_port, jaas = Issuer(tmp_path), reserve_port(), tmp_path / "jaas.conf"
    sections = f'Server {{ {MODULE} user_kafka="right"; }};\n'
    sections += f'Client {{ {MODULE} username="kafka" password="%s"; }};'
    jaas.write_text(sections % "right")
    server = {
        "secureClientPortAddress": "127.0.0.1",
        "secureClientPort": secure_port,
        "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
        "ssl.keyStore.location": issuer.key_store("CN=zookeeper"),
        "ssl.clientAuth": "none",
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "fips-mode": "false",
    }
    settings = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "allow.everyone.if.no.acl.found": True,
        "sasl.scram.initial.users": "SCRAM-SHA-256=[name=a,password=b]",
        "java.security.auth.login.config": jaas,
        "zookeeper.ssl.client.enable": True,
        "zookeeper.ssl.truststore.location": issuer.authority_path,
    }
    broker = OttlaBroker(tmp_path / "broker", settings, f"127.0.0.1:{secure_port}/k")
    with contextlib.ExitStack() as stack:
        zookeeper = stack.enter_context(ZooKeeper(tmp_path / "zookeeper", server, jaas))
        stack.enter_context(broker)
        outsider = KazooClient(f"{zookeeper.address}/k")
        outsider.start(60)
        stack.callback(outsider.stop)

        acls = [acl("a", Operation.READ, TOPIC, "t", PatternType.PREFIXED)]
        acls.append(acl("a", Operation.READ, GROUP, "with/slash"))
        with Connection(broker.address) as connection:
            connection.call(CreateAclsRequest(creations=acls))
        content = outsider.get("/kafka-acl-extended/prefixed/Topic/t")[0]
        assert json.loads(content) == {"version": 1, "acls": [READ]}
        outsider.create("/kafka-acl/Topic/outside", content, makepath=True)
        outsider.create("/kafka-acl-changes/acl_changes_", b"Topic:outside", sequence=True)
        wait_until(lambda: "outside" in described(broker), "the outside ACL to be seen")
        assert b"stored_key=" in outsider.get("/config/users/a")[0]

        broker.stop()
        broker.settings["zookeeper.set.acl"] = True
        broker.start()
        assert described(broker) == {"t", "with/slash", "outside"}
        assert outsider.get("/brokers/ids/1")[0]
        for path in ("/kafka-acl/Topic/outside", "/brokers/ids/1", "/"):
            with pytest.raises(NoAuthError):
                outsider.set(path, b"")
        with pytest.raises(NoAuthError):
            outsider.get("/config/users/a")

        broker.stop()
        jaas.write_text(sections % "wrong")
        with pytest.raises(RuntimeError, match="refused the login of 'kafka'"):
            broker.start()
