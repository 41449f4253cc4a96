"""ApiVersions: what this broker serves."""

import re

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import Anyone
from ottla.broker.api.routes import TELEMETRY_KEYS, newest_versions, oldest_version
from ottla.broker.coordinators.transactions.state import EPOCH_PER_TRANSACTION
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.api_versions import (
    ApiVersion,
    ApiVersionsRequest,
    ApiVersionsResponse,
    FinalizedFeatureKey,
    SupportedFeatureKey,
)

_FEATURE_LEVELS = {
    "group.version": 1,
    "share.version": 2,
    "streams.version": 1,
    "transaction.version": EPOCH_PER_TRANSACTION,
}
_FIRST_VERSION_WITH_LEVEL_0 = 4
_MAX_SOFTWARE_LENGTH = 100
_SOFTWARE_WORD = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?")


@handles(ApiVersionsRequest, needs=[Anyone("a client asks before it logs in")])
def api_versions(
    broker: Broker, context: RequestContext, request: ApiVersionsRequest
) -> ApiVersionsResponse:
    software = request.client_software_name, request.client_software_version
    if context.version >= 3 and not all(map(_SOFTWARE_WORD.fullmatch, software)):
        return ApiVersionsResponse(error_code=ErrorCode.INVALID_REQUEST)
    if (request.cluster_id is None) != (request.node_id == -1):
        return ApiVersionsResponse(error_code=ErrorCode.INVALID_REQUEST)
    expected = request.cluster_id, request.node_id
    if request.cluster_id is not None and expected != (broker.cluster_id, broker.node_id):
        return ApiVersionsResponse(error_code=ErrorCode.REBOOTSTRAP_REQUIRED)
    if context.version >= 3:
        context.software = software[0][:_MAX_SOFTWARE_LENGTH], software[1][:_MAX_SOFTWARE_LENGTH]
    # As in Kafka, clients are not asked for metrics that nothing would receive.
    hidden = () if broker.exports_metrics else TELEMETRY_KEYS
    supported = [
        SupportedFeatureKey(name=name, min_version=0, max_version=level)
        for name, level in _FEATURE_LEVELS.items()
    ]
    finalized = [
        FinalizedFeatureKey(name=name, min_version_level=level, max_version_level=level)
        for name, level in _FEATURE_LEVELS.items()
    ]
    return ApiVersionsResponse(
        api_keys=[e for e in served_versions(with_private=False) if e.api_key not in hidden],
        supported_features=supported if context.version >= _FIRST_VERSION_WITH_LEVEL_0 else [],
        finalized_features_epoch=0,
        finalized_features=finalized,
    )


def served_versions(with_private: bool) -> list[ApiVersion]:
    return [
        ApiVersion(api_key=key, min_version=oldest_version(key), max_version=newest)
        for key, newest in newest_versions(with_private).items()
    ]
