"""The headers around a message. On the wire, each frame follows its size as an int32."""

import struct

from ottla.protocol import codec
from ottla.protocol.errors import ErrorCode
from ottla.protocol.schema import Request, Response, Struct, field
from ottla.protocol.wire import UTF8_ERRORS, MalformedError, bad_length, skip_tags

_API_VERSIONS_KEY = 18
_CLIENT_ID_OFFSET = 8
_INT16 = struct.Struct(">h")
_INT32 = struct.Struct(">i")


class RequestHeader(Struct, versions="1-2", flexible=2):
    request_api_key: int = field("int16")
    request_api_version: int = field("int16")
    correlation_id: int = field("int32")
    client_id: str | None = field("string", nullable="1+", flexible=False)


class ResponseHeader(Struct, versions="0-1", flexible=1):
    correlation_id: int = field("int32")


def parse_request_header(view: memoryview, flexible: bool) -> tuple[str | None, int]:
    """Returns the client id and the body's offset, given a view that starts at the API key."""
    try:
        (length,) = _INT16.unpack_from(view, _CLIENT_ID_OFFSET)
        offset = _CLIENT_ID_OFFSET + 2
        client_id = None
        if 0 <= length <= len(view) - offset:
            client_id = str(view[offset : offset + length], "utf-8", UTF8_ERRORS)
            offset += length
        elif length != -1:
            raise bad_length("RequestHeader.client_id", length)
        if flexible:
            offset = skip_tags(view, offset) if view[offset] else offset + 1
    except (IndexError, struct.error):
        raise MalformedError("the request header is cut short") from None
    return client_id, offset


def response_header_version(request_class: type[Request], version: int) -> int:
    """1 if the response's header ends with tagged fields, or else 0."""
    # A client reads ApiVersions' response before it knows what the broker speaks.
    return int(
        version >= request_class.FIRST_FLEXIBLE and request_class.API_KEY != _API_VERSIONS_KEY
    )


def encode_request(
    request: Request, version: int, correlation_id: int, client_id: str | None
) -> bytes:
    """Returns a whole frame, with its size."""
    header = RequestHeader(
        request_api_key=request.API_KEY,
        request_api_version=version,
        correlation_id=correlation_id,
        client_id=client_id,
    )
    head = codec.encode(header, 2 if version >= request.FIRST_FLEXIBLE else 1)
    body = codec.encode(request, version)
    return b"".join((_INT32.pack(len(head) + len(body)), head, body))


def decode_response(
    request_class: type[Request], version: int, frame_without_size: bytes | bytearray | memoryview
) -> tuple[int, Response]:
    """Returns the correlation id and the response to a request sent at `version`."""
    view = memoryview(frame_without_size)
    header_version = response_header_version(request_class, version)
    header, offset = codec.decoder(ResponseHeader, header_version)(view, 0)
    if request_class.API_KEY == _API_VERSIONS_KEY:
        error_code = int.from_bytes(view[offset : offset + 2])
        if error_code == ErrorCode.UNSUPPORTED_VERSION:
            version = 0  # The one layout that a broker of any age can be sure its client knows.
    return header.correlation_id, codec.decoder(request_class.RESPONSE, version)(view, offset)[0]
