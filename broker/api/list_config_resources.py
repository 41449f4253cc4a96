"""ListConfigResources: the names of whatever has settings."""

from collections.abc import Iterable
from urllib.parse import unquote

from ottla.broker.api.describe_configs import ResourceType
from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.core import Broker
from ottla.controller.model.group_configs import GROUP_CONFIGS
from ottla.controller.model.metadata import CLIENT_METRICS_CONFIGS, ClusterMetadata
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.list_config_resources import (
    ConfigResource,
    ListConfigResourcesRequest,
    ListConfigResourcesResponse,
)


@handles(ListConfigResourcesRequest, needs=[Whole(Operation.DESCRIBE_CONFIGS, CLUSTER)])
def list_config_resources(
    broker: Broker, context: RequestContext, request: ListConfigResourcesRequest
) -> ListConfigResourcesResponse:
    known = set(ResourceType) if context.version else {ResourceType.CLIENT_METRICS}
    if not known.issuperset(request.resource_types):
        return ListConfigResourcesResponse(error_code=ErrorCode.UNSUPPORTED_VERSION)
    return ListConfigResourcesResponse(
        config_resources=[
            ConfigResource(resource_name=name, resource_type=kind)
            for kind in sorted(set(request.resource_types) or known, reverse=True)
            for name in _names(broker.metadata, kind, context.listener_name)
        ]
    )


def _names(metadata: ClusterMetadata, kind: int, listener_name: str) -> Iterable[str]:
    match kind:
        case ResourceType.GROUP:
            return map(unquote, metadata.config_names(GROUP_CONFIGS))
        case ResourceType.CLIENT_METRICS:
            return map(unquote, metadata.config_names(CLIENT_METRICS_CONFIGS))
        case ResourceType.TOPIC:
            return metadata.topics
        case _:
            brokers = metadata.brokers.values()
            return [str(each.node_id) for each in brokers if listener_name in each.endpoints]
