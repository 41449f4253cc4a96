import pytest

from ottla.protocol import codec, framing
from ottla.protocol.codec import MalformedError
from ottla.protocol.messages.api_versions import ApiVersion, ApiVersionsRequest, ApiVersionsResponse
from ottla.protocol.messages.heartbeat import HeartbeatRequest, HeartbeatResponse

CORRELATION_ID = b"\0\0\0\x07"


@pytest.mark.parametrize("client_id", [None, "", "é" * 200])
@pytest.mark.parametrize("version", [3, 4])
def test_an_encoded_request_parses_back(version, client_id):
    request = HeartbeatRequest(group_id="g")
    frame = memoryview(framing.encode_request(request, version, 7, client_id))
    assert int.from_bytes(frame[:4]) == len(frame) - 4
    parsed_id, offset = framing.parse_request_header(frame[4:], flexible=version == 4)
    assert parsed_id == client_id
    assert codec.decoder(HeartbeatRequest, version)(frame[4:], offset) == (request, len(frame) - 4)


def test_header_tags_are_skipped_and_any_truncation_is_malformed():
    header = memoryview(bytes(8) + b"\0\x02id" + b"\x01\x09\x03abc")
    assert framing.parse_request_header(header, flexible=True) == ("id", len(header))
    for size in range(len(header)):
        with pytest.raises(MalformedError):
            framing.parse_request_header(header[:size], flexible=True)


@pytest.mark.parametrize("client_id", [b"\xff\xfe", b"\0\x03id"])
def test_a_false_client_id_length_is_malformed(client_id):
    with pytest.raises(MalformedError, match="client_id"):
        framing.parse_request_header(memoryview(bytes(8) + client_id), flexible=False)


@pytest.mark.parametrize(("version", "tags"), [(3, b""), (4, b"\0"), (4, b"\x01\x00\x01x")])
def test_a_flexible_response_header_has_tags(version, tags):
    response = HeartbeatResponse(error_code=27)
    frame = CORRELATION_ID + tags + codec.encode(response, version)
    assert framing.decode_response(HeartbeatRequest, version, frame) == (7, response)


@pytest.mark.parametrize(("error_code", "answered_in"), [(0, 3), (35, 0)])
def test_api_versions_has_a_classic_header_and_refuses_in_version_0(error_code, answered_in):
    response = ApiVersionsResponse(error_code=error_code, api_keys=[ApiVersion(api_key=18)])
    frame = CORRELATION_ID + codec.encode(response, answered_in)
    assert framing.decode_response(ApiVersionsRequest, 3, frame) == (7, response)
    for size in range(len(frame)):
        with pytest.raises(MalformedError):
            framing.decode_response(ApiVersionsRequest, 3, frame[:size])
