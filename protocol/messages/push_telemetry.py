"""PushTelemetry carries a client's own metrics, in OpenTelemetry's format."""

from ottla.protocol.schema import Request, Response, field


class PushTelemetryResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")


class PushTelemetryRequest(
    Request, api_key=72, versions="0", flexible=0, response=PushTelemetryResponse
):
    client_instance_id: bytes = field("uuid")
    subscription_id: int = field("int32")
    terminating: bool = field("bool")
    compression_type: int = field("int8")
    metrics: bytes = field("bytes")
