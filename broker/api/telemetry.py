"""GetTelemetrySubscriptions and PushTelemetry: clients send their own metrics (KIP-714)."""

import trio

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import Anyone
from ottla.broker.core import Broker
from ottla.broker.telemetry.instances import Instance
from ottla.broker.telemetry.subscriptions import Selectors, Wanted
from ottla.controller.model.metadata import format_id, new_id
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.get_telemetry_subscriptions import (
    GetTelemetrySubscriptionsRequest,
    GetTelemetrySubscriptionsResponse,
)
from ottla.protocol.messages.push_telemetry import PushTelemetryRequest, PushTelemetryResponse
from ottla.protocol.records.compression import GZIP, LZ4, SNAPPY, ZSTD
from ottla.protocol.schema import ZERO_ID

_NEEDS = [Anyone("a client tells only of itself")]
_RESERVED_IDS = (ZERO_ID, (1).to_bytes(len(ZERO_ID)))


@handles(GetTelemetrySubscriptionsRequest, needs=_NEEDS)
def get_telemetry_subscriptions(
    broker: Broker, context: RequestContext, request: GetTelemetrySubscriptionsRequest
) -> GetTelemetrySubscriptionsResponse:
    instance_id = request.client_instance_id
    if instance_id == ZERO_ID:
        instance_id = new_id(broker.platform.random.randbytes)
    instance, wanted = _meet(broker, context, instance_id)
    try:
        instance.on_ask(wanted.interval_ms, trio.current_time())
    except KafkaError as error:
        return GetTelemetrySubscriptionsResponse(error_code=error.code)
    return GetTelemetrySubscriptionsResponse(
        client_instance_id=instance_id,
        subscription_id=instance.subscription_id,
        accepted_compression_types=[ZSTD, LZ4, GZIP, SNAPPY],
        push_interval_ms=wanted.interval_ms,
        telemetry_max_bytes=broker.settings.telemetry_max_bytes,
        delta_temporality=True,
        requested_metrics=list(wanted.metrics),
    )


@handles(PushTelemetryRequest, needs=_NEEDS)
async def push_telemetry(
    broker: Broker, context: RequestContext, request: PushTelemetryRequest
) -> PushTelemetryResponse:
    if request.client_instance_id in _RESERVED_IDS:
        return PushTelemetryResponse(error_code=ErrorCode.INVALID_REQUEST)
    instance, wanted = _meet(broker, context, request.client_instance_id)
    codec, now = request.compression_type, trio.current_time()
    try:
        instance.on_push(
            request.subscription_id, codec, request.terminating, wanted.interval_ms, now
        )
        if len(request.metrics) > broker.settings.telemetry_max_bytes:
            raise broker.telemetry.too_large(ErrorCode.TELEMETRY_TOO_LARGE)
        if request.metrics and wanted.metrics and broker.exports_metrics:
            await broker.telemetry.take(instance, request.metrics, codec, wanted)
    except KafkaError as error:
        return PushTelemetryResponse(error_code=error.code)
    return PushTelemetryResponse()


def _meet(broker: Broker, context: RequestContext, instance_id: bytes) -> tuple[Instance, Wanted]:
    address = context.client_host, str(context.client_port)
    client = Selectors(format_id(instance_id), context.client_id, *context.software, *address)
    wanted, instances = broker.telemetry.subscriptions.wanted_of(client), broker.telemetry.instances
    return instances.meet(context.principal, client, wanted, trio.current_time()), wanted
