"""ACLs, and the filters that find them. The numbers are those on the wire."""

import enum
from typing import NamedTuple

WILDCARD = "*"
ANY_USER = "User:*"
CLUSTER_NAME = "kafka-cluster"


class _Code(enum.IntEnum):
    @classmethod
    def _missing_(cls, value: object) -> "_Code":
        return cls(0)

    @property
    def label(self) -> str:
        """As Kafka's znodes and `kafka-acls.sh` spell it, such as DescribeConfigs."""
        return self.name.title().replace("_", "")


class ResourceType(_Code):
    UNKNOWN = 0
    ANY = 1
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class PatternType(_Code):
    UNKNOWN = 0
    ANY = 1
    MATCH = 2
    """In a filter: every pattern that covers the name."""
    LITERAL = 3
    PREFIXED = 4


class Operation(_Code):
    UNKNOWN = 0
    ANY = 1
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Permission(_Code):
    UNKNOWN = 0
    ANY = 1
    DENY = 2
    ALLOW = 3


class Pattern(NamedTuple):
    """The resources that an ACL is about."""

    resource_type: ResourceType
    name: str
    pattern_type: PatternType = PatternType.LITERAL

    def covers(self, name: str) -> bool:
        if self.pattern_type is PatternType.PREFIXED:
            return name.startswith(self.name)
        return self.name in (name, WILDCARD)


class Entry(NamedTuple):
    principal: str
    """With its type, such as User:alice."""
    host: str
    operation: Operation
    permission: Permission


class Acl(NamedTuple):
    pattern: Pattern
    entry: Entry


class AclFilter(NamedTuple):
    """None and ANY match everything."""

    resource_type: ResourceType = ResourceType.ANY
    name: str | None = None
    pattern_type: PatternType = PatternType.ANY
    principal: str | None = None
    host: str | None = None
    operation: Operation = Operation.ANY
    permission: Permission = Permission.ANY

    def matches(self, pattern: Pattern, entry: Entry) -> bool:
        if self.pattern_type is PatternType.MATCH:
            is_named = self.name is None or pattern.covers(self.name)
        else:
            is_named = self.name in (None, pattern.name)
            is_named &= self.pattern_type in (PatternType.ANY, pattern.pattern_type)
        return (
            is_named
            and self.resource_type in (ResourceType.ANY, pattern.resource_type)
            and self.principal in (None, entry.principal)
            and self.host in (None, entry.host)
            and self.operation in (Operation.ANY, entry.operation)
            and self.permission in (Permission.ANY, entry.permission)
        )
