"""The requests by which brokers keep the cluster going, which no quota may slow."""

from ottla.broker.api.dispatch import ROUTES, RequestContext
from ottla.broker.api.needs import CLUSTER, Operation
from ottla.broker.settings import BrokerSettings
from ottla.protocol.messages.fetch import FetchRequest
from ottla.protocol.schema import Request

_ADD_PARTITIONS_TO_TXN, _FIRST_VERSION_FOR_BROKERS = 24, 4
_WRITE_TXN_MARKERS = 27


def is_exempt(settings: BrokerSettings, context: RequestContext, request: Request) -> bool:
    if context.login is not None and not context.login.is_complete:
        return True  # There is no user yet to charge.
    if context.listener_name != settings.inter_broker_listener_name:
        return False
    if not context.access.allows(Operation.CLUSTER_ACTION, CLUSTER):
        return False
    api_key, version = request.API_KEY, context.version
    if isinstance(request, FetchRequest):
        return max(request.replica_id, request.replica_state.replica_id) >= 0
    return (
        not ROUTES[api_key].is_advertised
        or api_key == _WRITE_TXN_MARKERS
        or (api_key == _ADD_PARTITIONS_TO_TXN and version >= _FIRST_VERSION_FOR_BROKERS)
    )
