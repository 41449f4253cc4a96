"""The codec's rules, one at a time."""

import tracemalloc

import pytest

from ottla.protocol import codec
from ottla.protocol.codec import EncodeError, MalformedError
from ottla.protocol.messages import fetch, produce
from ottla.protocol.messages.find_coordinator import FindCoordinatorResponse
from ottla.protocol.messages.heartbeat import HeartbeatRequest
from ottla.protocol.messages.metadata import MetadataRequest
from ottla.protocol.messages.sync_group import SyncGroupResponse
from ottla.protocol.schema import Struct, field
from tests.protocol.samples import samples


class Point(Struct):
    x: int = field("uint16", default=9)
    note: str = field("string", "1+", tag=0)


class Rare(Struct, versions="0-1", flexible=1):
    """Shapes that Kafka's tables allow, but that no request of ours has."""

    ratio: float = field("float64")
    size: int = field("uint32")
    classic: list[str] = field(["string"], flexible=False)
    blobs: list[bytes] = field(["bytes"])
    point: Point = field(Point)
    late: Point | None = field(Point, "1+", nullable="1+", tag=200)
    label: str | None = field("string", "1+", nullable="1+", tag=3)
    ids: list[bytes] | None = field(["uuid"], "1+", nullable="1+", tag=1)


class Lists(Struct, versions="0-1", flexible=1):
    numbers: list[int] = field(["int64"])
    names: list[str] = field(["string"])
    points: list[Point] = field([Point])
    blob: bytes = field("bytes")


class Region:
    def __len__(self):
        return 1000


def fetch_response(*records):
    partitions = [fetch.PartitionData(records=each) for each in records]
    return fetch.FetchResponse(responses=[fetch.FetchableTopicResponse(partitions=partitions)])


@pytest.mark.parametrize("version", [0, 1])
def test_rare_shapes_round_trip(version):
    for message in samples(Rare, version, 200):
        assert codec.decode(Rare, version, codec.encode(message, version)) == message


def test_tags_are_written_in_ascending_order_and_only_when_not_default():
    plain = codec.encode(Rare(), 1)
    assert plain.endswith(b"\0")
    tags = bytes.fromhex("03  01 01 00  03 02 0261  c801 01 00")
    assert codec.encode(Rare(late=None, label="a", ids=None), 1) == plain[:-1] + tags


def test_unknown_tags_are_skipped():
    plain = codec.encode(Rare(), 1)[:-1]
    assert codec.decode(Rare, 1, plain + b"\x02\x02\x03xyz\x03\x02\x02a") == Rare(label="a")
    data = codec.encode(HeartbeatRequest(group_id="g"), 4)[:-1] + b"\x01\x05\x02hi"
    decoded = codec.decoder(HeartbeatRequest, 4)(memoryview(data), 0)
    assert decoded == (HeartbeatRequest(group_id="g"), len(data))


def test_a_field_that_a_version_lacks_is_dropped_and_decodes_to_its_default():
    data = codec.encode(fetch.FetchRequest(min_bytes=1, max_bytes=5, cluster_id="c"), 0)
    assert codec.decode(fetch.FetchRequest, 0, data) == fetch.FetchRequest(min_bytes=1)


def test_decoded_messages_share_no_default():
    data = codec.encode(fetch.FetchRequest(), 0)
    first, second = (codec.decode(fetch.FetchRequest, 0, data) for _ in range(2))
    assert first.forgotten_topics_data is not second.forgotten_topics_data
    assert first.replica_state is not second.replica_state


def test_none_encodes_as_empty_where_there_is_no_null():
    assert codec.encode(MetadataRequest(topics=None), 0) == bytes(4)
    assert codec.encode(MetadataRequest(topics=None), 1) == b"\xff" * 4
    assert codec.encode(HeartbeatRequest(group_id=None), 4) == codec.encode(HeartbeatRequest(), 4)
    assert codec.encode(Rare(point=None, blobs=None), 1) == codec.encode(Rare(), 1)


@pytest.mark.parametrize("version", [3, 13])
def test_decoded_records_are_a_view_of_the_input(version):
    topic = produce.TopicProduceData(partition_data=[produce.PartitionProduceData(records=b"abc")])
    data = bytearray(codec.encode(produce.ProduceRequest(topic_data=[topic]), version))
    request = codec.decode(produce.ProduceRequest, version, data)
    records = request.topic_data[0].partition_data[0].records
    assert records.obj is data
    assert records == b"abc"


def test_decoded_bytes_are_a_copy():
    data = bytearray(codec.encode(SyncGroupResponse(assignment=b"abc"), 0))
    assignment = codec.decode(SyncGroupResponse, 0, data).assignment
    data.clear()
    assert (type(assignment), assignment) == (bytes, b"abc")


@pytest.mark.parametrize(("version", "count"), [(4, 4), (18, 5)])
def test_records_pass_through_untouched_between_joined_parts(version, count):
    region, view = Region(), memoryview(b"abc")
    parts = codec.encoder(fetch.FetchResponse, version)(fetch_response(region, b"", None, view))
    assert len(parts) == count
    assert parts[1] is region
    assert parts[3] is view
    parts[1] = bytes(1000)
    assert b"".join(parts) == codec.encode(fetch_response(bytes(1000), b"", None, b"abc"), version)


@pytest.mark.parametrize(
    ("version", "data", "reason"),
    [
        (0, "ffffffff", "numbers is null"),
        (0, "fffffffe", "numbers claims"),
        (0, "7fffffff", "numbers claims"),
        (0, "00000002 0000000000000000 00000000", "numbers claims"),
        (0, "00000000 7fffffff 0000", "names claims"),
        (0, "00000000 00000001 ffff", "element of Lists.names is null"),
        (0, "00000000 00000001 8000", "element of Lists.names claims"),
        (0, "00000000 00000000 00ffffff 0000", "points claims"),
        (0, "00000000 00000000 00000000 7fffffff 00", "blob claims"),
        (1, "00", "numbers is null"),
        (1, "ffffffff07", "numbers claims"),
        (1, "818080808000", "varint"),
        (1, "8180808010", "varint"),
        (1, "01 01 01 00", "blob is null"),
        (1, "01 01 01 01 ffffffff07", "tagged fields"),
        (1, "01 01 01 01 01 00 ffffffff07", "tagged field 0 claims"),
    ],
)
def test_false_lengths_are_malformed_and_allocate_nothing(version, data, reason):
    decode, view = codec.decoder(Lists, version), memoryview(bytes.fromhex(data))
    tracemalloc.start()
    try:
        with pytest.raises(MalformedError) as caught:
            decode(view, 0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reason in str(caught.value)
    assert peak < 1_000_000


def test_a_compact_string_has_the_classic_limit():
    longest = HeartbeatRequest(group_id="a" * 32767)
    data = codec.encode(longest, 4)
    assert codec.decode(HeartbeatRequest, 4, data) == longest
    with pytest.raises(MalformedError, match="32768"):
        codec.decode(HeartbeatRequest, 4, b"\x81\x80\x02a" + data[3:])


@pytest.mark.parametrize("version", [1, 3])
def test_an_overlong_error_message_is_cut_between_characters(version):
    data = codec.encode(FindCoordinatorResponse(error_message="€" * 20000), version)
    assert codec.decode(FindCoordinatorResponse, version, data).error_message == "€" * 10921 + "..."


def test_a_value_that_does_not_fit_is_an_encode_error_that_says_where():
    with pytest.raises(EncodeError, match=r"HeartbeatRequest\.group_id is 32768 bytes"):
        codec.encode(HeartbeatRequest(group_id="a" * 32768), 0)
    with pytest.raises(EncodeError, match="HeartbeatRequest v0"):
        codec.encode(HeartbeatRequest(generation_id=1 << 31), 0)


def test_a_lone_surrogate_encodes_as_a_question_mark():
    assert codec.encode(HeartbeatRequest(group_id="\ud800"), 0).startswith(b"\0\x01?")


@pytest.mark.parametrize("generate", [codec.decoder, codec.encoder])
def test_functions_are_cached_and_only_for_known_versions(generate):
    assert generate(HeartbeatRequest, 4) is generate(HeartbeatRequest, 4)
    for version in (-1, 5):
        with pytest.raises(ValueError, match="has versions 0 to 4"):
            generate(HeartbeatRequest, version)
    with pytest.raises(TypeError, match="states no versions"):
        generate(Point, 0)
