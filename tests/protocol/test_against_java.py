"""Holds the tables and the codec to kafka-clients, and to 3.9 for versions that Kafka 4 dropped."""

import base64
import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import jars
from ottla.protocol import codec, framing
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.heartbeat import HeartbeatRequest
from ottla.protocol.schema import Request
from tests.protocol.samples import MESSAGES, name_of, samples, versions_of

pytestmark = pytest.mark.java
every_message = pytest.mark.parametrize("cls", MESSAGES, ids=name_of)
OLD_RELEASE = "3.9.1"


class Oracle:
    """A running Oracle.java."""

    def __init__(self, process):
        self.process = process

    def ask(self, ask, **question):
        print(json.dumps({"ask": ask, **question}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, "Oracle.java ended early; its error output says why"
        reply = json.loads(line)
        assert "error" not in reply, (reply["error"], question)
        return reply["answer"]


def run_oracle(classpath, release):
    command = ["java", "-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    command += ["-cp", classpath, Path(__file__).with_name("Oracle.java")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        oracle = Oracle(process)
        assert f"kafka-clients-{release}.jar" in oracle.ask("origin")
        yield oracle


@pytest.fixture(scope="module")
def new():
    yield from run_oracle(jars.kafka_classpath(), jars.KAFKA_VERSION)


@pytest.fixture(scope="module")
def old():
    # The old client comes first and so wins. The rest is there for Jackson.
    client = jars.resolve(f"org.apache.kafka:kafka-clients:{OLD_RELEASE}")
    yield from run_oracle(client + os.pathsep + jars.kafka_classpath(), OLD_RELEASE)


@pytest.fixture
def judges(cls, new, old):
    """Each version of `cls`, with the newest client that knows it."""
    lowest = new.ask("versions", name=java_name(cls))["lowest"]
    return [(version, new if version >= lowest else old) for version in versions_of(cls)]


def java_name(cls):
    return cls.__name__ + ("" if cls.__name__.startswith("ConsumerProtocol") else "Data")


def camel_case(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def to_json(value, kind, version=None):
    """A value as Kafka's JSON converters spell it, with the fields of one version or of all."""
    if isinstance(value, list):
        return [to_json(item, kind, version) for item in value]
    if kind == "uuid":
        return base64.urlsafe_b64encode(value).decode().rstrip("=")
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None or isinstance(kind, str):
        return value
    return {
        camel_case(row.name): to_json(getattr(value, row.name), row.kind, version)
        for row in kind.FIELDS
        if version is None or row.exists_in(version)
    }


def structs_in(message, version, cls=None):
    """Every struct that a message can hold in one version, with its name in Java."""
    yield cls or message, java_name(message) + (f"${cls.__name__}" if cls else "")
    for row in (cls or message).FIELDS:
        if row.exists_in(version) and not isinstance(row.kind, str):
            yield from structs_in(message, version, row.kind)


@every_message
def test_random_messages_match_byte_for_byte(cls, judges):
    for version, oracle in judges:
        for message in samples(cls, version, 20):
            fields = to_json(message, cls, version)
            theirs = oracle.ask("encode", name=java_name(cls), version=version, message=fields)
            assert codec.encode(message, version).hex() == theirs, (version, message)
            assert codec.decode(cls, version, bytes.fromhex(theirs)) == message


@every_message
def test_default_messages_match_byte_for_byte(cls, judges):
    for version, oracle in judges:
        theirs = oracle.ask("encode", name=java_name(cls), version=version)
        assert codec.encode(cls(), version).hex() == theirs, version


@every_message
def test_every_struct_has_kafkas_name_fields_tags_and_nullability(cls, judges):
    for version, oracle in judges:
        for struct, name in structs_in(cls, version):
            ours = {
                row.name: [-1 if row.tag is None else row.tag, row.is_nullable_in(version)]
                for row in struct.FIELDS
                if row.exists_in(version)
            }
            assert ours == oracle.ask("layout", name=name, version=version), (name, version)


@every_message
def test_every_field_has_kafkas_default(cls, judges):
    for version, oracle in judges:
        for struct, name in structs_in(cls, version):
            ours, theirs = to_json(struct(), struct), oracle.ask("defaults", name=name)
            for key in (camel_case(row.name) for row in struct.FIELDS if row.exists_in(version)):
                assert ours[key] == theirs[key], (name, key)


@every_message
def test_versions_run_from_zero_to_the_latest_stable_one(cls, new):
    theirs = new.ask("versions", name=java_name(cls))
    # Version 0 of these was a preview, which only Kafka 4.0 had.
    was_previewed = cls.__name__.startswith("Share")
    assert versions_of(cls) == range(was_previewed, theirs["stable"] + 1)


@pytest.mark.parametrize("cls", [m for m in MESSAGES if issubclass(m, Request)], ids=name_of)
def test_requests_have_kafkas_key_response_and_header_versions(cls, judges):
    for version, oracle in judges:
        for side in (cls, cls.RESPONSE):
            assert oracle.ask("versions", name=java_name(side))["key"] == cls.API_KEY
        request_header, response_header = oracle.ask(
            "headers", name=java_name(cls), version=version
        )
        fields = {"requestApiKey": cls.API_KEY, "requestApiVersion": version}
        fields |= {"correlationId": 7, "clientId": "é"}
        head = oracle.ask(
            "encode", name="RequestHeaderData", version=request_header, message=fields
        )
        frame = framing.encode_request(cls(), version, 7, "é")
        assert frame[4:] == bytes.fromhex(head) + codec.encode(cls(), version)
        assert framing.response_header_version(cls, version) == response_header


def test_error_codes_are_kafkas(new):
    assert {name: code.value for name, code in ErrorCode.__members__.items()} == new.ask("errors")


def test_invalid_utf8_is_replaced_as_java_replaces_it(new):
    edges = b"\x41\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe1\xed\xf0\xf4\xf5"
    for size in (1, 2, 3, 4):
        for start in itertools.product(edges, repeat=min(size, 2)):
            # Short ones end the string; the longest are joined, to keep the questions few.
            rests = [bytes(rest) for rest in itertools.product(edges, repeat=size - len(start))]
            texts = [bytes(start) + rest for rest in rests]
            for text in [b" ".join(texts)] if size == 4 else texts:
                data = len(text).to_bytes(2) + text + bytes(6)
                theirs = new.ask("text", bytes=base64.b64encode(text).decode())
                assert codec.decode(HeartbeatRequest, 0, data).group_id == theirs, text
