"""GetTelemetrySubscriptions tells a client which of its metrics to push, and how often."""

from ottla.protocol.schema import Request, Response, field


class GetTelemetrySubscriptionsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    client_instance_id: bytes = field("uuid")
    subscription_id: int = field("int32")
    accepted_compression_types: list[int] = field(["int8"])
    push_interval_ms: int = field("int32")
    telemetry_max_bytes: int = field("int32")
    delta_temporality: bool = field("bool")
    requested_metrics: list[str] = field(["string"])


class GetTelemetrySubscriptionsRequest(
    Request, api_key=71, versions="0", flexible=0, response=GetTelemetrySubscriptionsResponse
):
    client_instance_id: bytes = field("uuid")
