"""What one client may do."""

from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.security.acls import CLUSTER_NAME, Operation, ResourceType

TOPIC, GROUP = ResourceType.TOPIC, ResourceType.GROUP
CLUSTER, TRANSACTIONAL_ID = ResourceType.CLUSTER, ResourceType.TRANSACTIONAL_ID

REFUSALS = {
    TOPIC: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    GROUP: ErrorCode.GROUP_AUTHORIZATION_FAILED,
    CLUSTER: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    TRANSACTIONAL_ID: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}

_EVERYWHERE = (Operation.DESCRIBE, Operation.DESCRIBE_CONFIGS, Operation.ALTER_CONFIGS)
_SHAPING = (*_EVERYWHERE, Operation.CREATE, Operation.ALTER)
_APPLICABLE = {
    TOPIC: (*_SHAPING, Operation.READ, Operation.WRITE, Operation.DELETE),
    GROUP: (*_EVERYWHERE, Operation.READ, Operation.DELETE),
    CLUSTER: (*_SHAPING, Operation.CLUSTER_ACTION, Operation.IDEMPOTENT_WRITE),
}


class Access:
    """Everything, as for a super user or without an authorizer."""

    __slots__ = ()

    def allows(self, operation: Operation, kind: ResourceType, name: str = CLUSTER_NAME) -> bool:
        """For deciding what to show. A no is not logged."""
        return True

    def allows_any(self, operation: Operation, kind: ResourceType) -> bool:
        return True

    def grants(self, operation: Operation, kind: ResourceType, name: str = CLUSTER_NAME) -> bool:
        """For what the client asked for by name. A no is logged."""
        return True

    def require(self, operation: Operation, kind: ResourceType, name: str = CLUSTER_NAME) -> None:
        if not self.grants(operation, kind, name):
            raise KafkaError(REFUSALS[kind])

    def operations(self, kind: ResourceType, name: str = CLUSTER_NAME) -> int:
        """For an authorized-operations field: a bit for each."""
        if kind is CLUSTER and not self.allows(Operation.DESCRIBE, CLUSTER):
            return 0
        return sum(1 << each for each in _APPLICABLE[kind] if self.allows(each, kind, name))


UNRESTRICTED = Access()
