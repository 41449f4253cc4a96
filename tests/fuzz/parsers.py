"""Targets that need nothing but bytes. Each may fail only with the error that callers expect."""

import array
import random
import struct
import zlib
from contextlib import suppress

from harness.groups.requests import assignment, subscription
from harness.requests import batches
from ottla.broker.conversion import upward
from ottla.broker.coordinators.groups import records as group_records
from ottla.broker.coordinators.groups.classic import consumer_protocol
from ottla.broker.coordinators.groups.share.kind import ShareKind
from ottla.broker.coordinators.groups.streams.kind import StreamsKind
from ottla.broker.coordinators.groups.zookeeper import consumers_tree, self_managed
from ottla.broker.coordinators.patterns import Patterns
from ottla.broker.coordinators.shares.state import records as share_records
from ottla.broker.coordinators.transactions import records as transaction_records
from ottla.broker.security import mechanisms, principals
from ottla.broker.transport.receiver import BadFrameError, BufferPool, Receiver
from ottla.controller.model.metadata import ClusterMetadata
from ottla.controller.store.interface import Node
from ottla.controller.znodes import acl_nodes
from ottla.controller.znodes import layout as znodes
from ottla.protocol import codec
from ottla.protocol.errors import KafkaError
from ottla.protocol.records import batch, keys, legacy, scan, validation
from ottla.protocol.records.compression import InflatedTooLargeError
from ottla.protocol.records.record import Record
from ottla.protocol.security import jaas, sasl, scram
from ottla.protocol.security.acls import PatternType
from ottla.protocol.security.errors import AuthenticationError, SecuritySettingError
from tests.protocol.samples import MESSAGES, samples, versions_of
from tests.protocol.test_kernel import random_records
from tests.protocol.test_native_codec import outcome

NOW_MS = 1_700_000_000_000
LAYOUTS = [(cls, version) for cls in MESSAGES for version in versions_of(cls)]


def split(data, choices):
    """The first byte chooses."""
    return choices[data[0] % len(choices) if data else 0], data[1:]


def finish(coroutine):
    """Runs one that has no reason to wait. None if it has."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    except RuntimeError as error:
        if "async context" not in str(error):
            raise
    coroutine.close()
    return None


class _Pieces:
    def __init__(self, data, size):
        self._data, self._size = data, size

    def recv_into(self, room):
        count = min(self._size, len(room), len(self._data))
        room[:count], self._data = self._data[:count], self._data[count:]
        return count


_BUFFERS = BufferPool()


def frames(data):
    """However the stream is cut up, the same frames come out."""

    def read(piece_size):
        receiver, found = Receiver(_Pieces(stream, piece_size), "the limit", 1000, _BUFFERS), []
        with suppress(BadFrameError):
            while receiver.receive():
                while (frame := receiver.next_frame()) is not None:
                    found.append(bytes(frame))
                    receiver.release()
        return found

    size, stream = split(data, range(1, 40))
    assert read(size) == read(len(stream) + 1)


def frame_seeds():
    return [b"\2" + b"".join(struct.pack(">i", n) + bytes(range(n)) for n in (0, 9, 60, 3))]


def messages(data):
    """The decoders agree, native or not, and what they accept survives a round trip."""
    cls, version = LAYOUTS[int.from_bytes(data[:2]) % len(LAYOUTS)]
    native, python = codec.decoder(cls, version), codec.in_python(cls, version, "decode")
    assert outcome(native, memoryview(data), 2) == outcome(python, memoryview(data), 2)
    outcomes = []
    for decode in (codec.decode, codec.decode_untrusted):
        with suppress(codec.MalformedError):
            outcomes.append(codec.encode(decode(cls, version, data[2:]), version))
    if outcomes:
        again = codec.encode(codec.decode(cls, version, outcomes[0]), version)
        assert outcomes == [again, again]


def message_seeds():
    return [
        number.to_bytes(2) + codec.encode(sample, version)
        for number, (cls, version) in enumerate(LAYOUTS)
        for sample in samples(cls, version, 1)
    ]


_RULES = [
    validation.BatchRules(1 << 20, max_inflated_bytes=1 << 20)._replace(**changes)
    for changes in (
        {},
        {"requires_keys": True, "timestamp_after_max_ms": 1000},
        {"uses_log_append_time": True},
        *({"codec": number} for number in range(5)),
    )
]


def sealed(data):
    """With the right length and CRC, so that a mutation gets past those checks."""
    view = memoryview(bytearray(data))
    if len(view) >= batch.HEADER_BYTES:
        batch.write_header(view, batch.read_header(view))
    return view


def record_batches(data):
    """What is accepted can be read back."""
    rules, raw = split(data, _RULES)
    for records in (memoryview(bytearray(raw)), sealed(raw)):
        with suppress(KafkaError):
            header = validation.single_batch_header(records)
            stored, header = validation.validate(records, header, rules, NOW_MS, True)
            assert batch.checksum(stored) == header.crc
            offsets = [record.offset for record in batch.batch_records(stored)]
            assert offsets == list(range(header.record_count))


def batch_seeds():
    records = [batches.Record(b"value" * n, b"key", NOW_MS + n, [(b"h", None)]) for n in range(3)]
    built = [batches.build(*records, codec=name) for name in batches.CODECS]
    return [bytes([rules]) + each for rules in range(len(_RULES)) for each in built]


def message_sets(data):
    rules, raw = split(data, _RULES)
    resealed = raw[:8] + struct.pack(">iI", len(raw) - 12, zlib.crc32(raw[16:])) + raw[16:]
    for message_set in (raw, resealed):
        with suppress(KafkaError, InflatedTooLargeError):
            if converted := finish(upward.to_batch(memoryview(message_set), rules)):
                assert list(batch.batch_records(converted))


def message_set_seeds():
    record, seeds = Record(0, NOW_MS, b"key", b"value"), []
    for magic in (0, 1):
        plain = legacy.encode_message(magic, 0, record, 0) * 2
        seeds.append(b"\0" + plain)
        for number, name in enumerate(("gzip", "snappy", "lz4"), 1):
            packed = batches.compress(name, plain)
            seeds.append(b"\0" + legacy.encode_wrapper(magic, number, [record], packed))
    return seeds


def kernel(data):
    """The native code and its fallback agree."""
    count, raw = split(data, range(8))
    # Unlike bytes, this has no spare byte at its end to hide a read past it from the sanitizer.
    body = memoryview(array.array("B", [0]) * len(raw))
    body[:] = raw
    verdict = scan.scan_in_python(body, count, NOW_MS)
    assert scan.scan(body, count, NOW_MS) == verdict
    header = batch.BatchHeader(1 << 40, 0, 0, 2, 0, 0, count - 1, NOW_MS, 0, -1, -1, -1, count)
    kept = []
    for kind in (keys.BestKeyTable, keys.PythonKeyTable):
        with suppress(ValueError):
            table = kind(len(raw) + 1)
            table.remember(header, body)
            sifted = table.sift(header, body, purges=count % 2 == 0)
            kept.append((list(batch.parse_records(sifted.body, sifted[1], 0, 0)), *sifted[1:]))
    if verdict[0] == scan.WELL_FORMED and not verdict[4]:
        assert kept[0] == kept[1]


def kernel_seeds():
    rng = random.Random(0)
    return [bytes([count]) + data for data, count, *_ in (random_records(rng) for _ in range(20))]


def internal_records(data):
    size, rest = split(data, range(256))
    for module in (group_records, transaction_records, share_records):
        with suppress(codec.MalformedError, KafkaError):
            if record := module.from_raw(rest[:size], rest[size:] or None):
                assert module.from_raw(*module.to_raw(*record))[0] == record[0]
    consumer_protocol.read_subscription(rest)
    consumer_protocol.read_assignment(rest)
    consumer_protocol.subscribed_topics(rest)
    consumer_protocol.assigned_partitions(rest)


def internal_record_seeds():
    types = [
        *{**group_records.TYPES, **ShareKind.RECORDS, **StreamsKind.RECORDS}.items(),
        *transaction_records._TYPES._by_type.items(),
        *share_records._TYPES._by_type.items(),
    ]
    seeds = [b"\0" + subscription("a", "b"), b"\0" + assignment("a", 0, 1)]
    for kind, (key, value, _) in types:
        head = kind.to_bytes(2) + codec.encode(next(samples(key, 0, 1)), 0)
        for version in versions_of(value):
            for sample in (value(), next(samples(value, version, 1))):
                body = version.to_bytes(2) + codec.encode(sample, version)
                seeds.append(bytes([len(head)]) + head + body)
    return seeds


_ZNODES = {
    b'{"endpoints":["A://h:1"],"rack":"r","previous_epoch":1,"previous_exit":"clean"}': (
        lambda node: znodes.decode_registration(1, node)
    ),
    b'{"version":3,"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partitions":{"0":[1,2]},'
    b'"adding_replicas":{"0":[2]}}': lambda node: znodes.decode_assignment("t", node),
    b'{"partitions":[{"topic":"t","partition":0,"replicas":[1]}]}': (
        lambda node: znodes.decode_admin_request("/p", node)
    ),
    b'{"leader":1,"leader_epoch":2,"isr":[1],"eligible":[2]}': (
        lambda node: znodes.decode_state("t", 0, node, (1,))
    ),
    b'{"config":{"retention.ms":"1"}}': lambda node: znodes.decode_config("/p", node),
    b'{"entity_path":"topics/t"}': lambda node: znodes.decode_config_change("/p", node),
    b'{"brokerid":1}': znodes.decode_controller,
    b"17": znodes.decode_controller_epoch,
    b'{"id":"cluster"}': znodes.decode_cluster_id,
    b'{"block_end":"999"}': znodes.decode_next_producer_id,
    b'{"epochs":{"1":5}}': znodes.decode_broker_epochs,
    b'{"acls":[{"principal":"User:a","host":"*","operation":"Read","permissionType":"Allow"}]}': (
        lambda node: acl_nodes.decode_entries("/p", node)
    ),
    b"Topic:t": lambda node: acl_nodes.decode_notice(PatternType.LITERAL, "/p", node),
    b'{"resourceType":"Topic","name":"t"}': (
        lambda node: acl_nodes.decode_notice(PatternType.PREFIXED, "/p", node)
    ),
    b"42\n": lambda node: consumers_tree.parse_offset(node.data),
    b'{"subscription":{"t":1}}': lambda node: self_managed._subscribed(node.data),
}


def znode_contents(data):
    decode, content = split(data, list(_ZNODES.values()))
    with suppress(znodes.BadZnodeError):
        decode(Node(content, 0, 1, 1, 0))


def znode_seeds():
    return [bytes([number]) + content for number, content in enumerate(_ZNODES)]


def _scram_server(text):
    conversation = mechanisms.Scram(ClusterMetadata(), scram.ScramMechanism.SHA_256)
    first, _, final = text.partition("\n")
    nonce = finish(conversation.answer(first))[2:].partition(",")[0]
    finish(conversation.answer(final.replace("NONCE", nonce)))
    raise AssertionError("A user who does not exist logged in.")


def _scram_client(text):
    exchange = sasl.scram_exchange(scram.ScramMechanism.SHA_256, "user", "password")
    nonce = next(exchange).decode().rpartition("=")[2]
    exchange.send(text.replace("NONCE", nonce).encode(errors="surrogateescape"))


def _plain(text):
    finish(mechanisms.Plain({"user": "password"}).answer(text))
    assert text.endswith("\0user\0password")


async def _refuse_token(token):
    raise AuthenticationError("no token is good")


def _bearer(text):
    from ottla.broker.security.bearer import Bearer

    conversation = Bearer(_refuse_token)
    finish(conversation.answer(text))
    assert conversation.verified is None


def _credential(text):
    with suppress(ValueError):
        scram.Credential.parse(text)


def _pattern(text):
    with suppress(KafkaError):
        # A string from the wire has no surrogates.
        finish(Patterns().select(text.encode(errors="replace").decode(), ["orders-1"]))


_TEXTS = {
    'a.Module required name="x\\"y" other=z;': lambda text: jaas.parse_module(text, "it"),
    "Server { /* c */ a.B optional u='p'; // d\n};": lambda text: jaas.parse_file(text, "it"),
    "RULE:^CN=([^,]*).{1,9}$/$1/L,DEFAULT": principals.PrincipalRules,
    "\0user\0password": _plain,
    "n,,n=us=2Cer,r=abc\nc=biws,r=NONCE,p=AAAA": _scram_server,
    "r=NONCEx,s=AAAA,i=4095": _scram_client,
    "n,a=user,\x01auth=Bearer a.b.c\x01k=v\x01\x01": _bearer,
    "salt=AAAA,stored_key=AAAA,server_key=AAAA,iterations=4096": _credential,
    r"(?i)^(or|x)[a-s]+\b-\d{1,3}.*?$": _pattern,
}


def security_texts(data):
    parse, text = split(data, list(_TEXTS.values()))
    with suppress(AuthenticationError, SecuritySettingError):
        parse(text.decode(errors="surrogateescape"))


def security_text_seeds():
    return [bytes([number]) + text.encode() for number, text in enumerate(_TEXTS)]
