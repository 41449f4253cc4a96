"""The settings of topics, brokers, groups, and subscriptions to clients' metrics."""

from collections.abc import Mapping
from typing import NamedTuple

from ottla._client.client import Client
from ottla._client.errors import DeniedError, UnavailableError, check, check_partition
from ottla.protocol.messages import describe_configs
from ottla.protocol.messages import incremental_alter_configs as alter_configs
from ottla.protocol.messages.list_config_resources import ListConfigResourcesRequest

TOPIC, BROKER, CLIENT_METRICS, GROUP = 2, 4, 16, 32
_SET, _DELETE = 0, 1
_KINDS = {TOPIC: "topic", BROKER: "broker", CLIENT_METRICS: "subscription", GROUP: "group"}
_SOURCES = {
    1: "topic",
    2: "broker",
    3: "cluster",
    4: "start-up",
    5: "default",
    7: "subscription",
    8: "group",
}


class Resource(NamedTuple):
    kind: int
    name: str
    """For a broker its id, or empty for the defaults of all."""

    def __str__(self) -> str:
        if self.kind == BROKER:
            return f"broker {self.name}" if self.name else "all brokers"
        return f"{_KINDS[self.kind]} {self.name!r}"

    @property
    def node_id(self) -> int | None:
        """Only a broker itself knows its settings."""
        return int(self.name) if self.kind == BROKER and self.name else None


class Setting(NamedTuple):
    name: str
    value: str | None
    source: str
    is_sensitive: bool


def describe(client: Client, resource: Resource) -> list[Setting]:
    wanted = describe_configs.DescribeConfigsResource(
        resource_type=resource.kind, resource_name=resource.name, configuration_keys=None
    )

    def attempt() -> list[Setting]:
        request = describe_configs.DescribeConfigsRequest(resources=[wanted])
        [result] = client.ask(request, resource.node_id).results
        if result.error_code and resource.kind == TOPIC:
            client.topics([resource.name])  # For its better message. A wide topic makes it slow.
        check_partition(result, f"Cannot read the settings of {resource}")
        return sorted(
            Setting(e.name, e.value, _SOURCES.get(e.config_source, "other"), e.is_sensitive)
            for e in result.configs
        )

    return client.retrying(attempt)


def may_be_compacted(client: Client, topic: str) -> bool:
    try:
        settings = describe(client, Resource(TOPIC, topic))
    except DeniedError:
        return True
    return any(s.name == "cleanup.policy" and "compact" in (s.value or "") for s in settings)


def subscriptions(client: Client) -> list[str]:
    def attempt() -> list[str]:
        response = client.ask(ListConfigResourcesRequest(resource_types=[CLIENT_METRICS]))
        check(response, "Cannot list the subscriptions")
        return sorted(each.resource_name for each in response.config_resources)

    return client.retrying(attempt)


def of_each_broker(client: Client, name: str) -> list[str]:
    """One try for the values of a setting. A broker that is away counts only if none has one."""
    client.metadata([])
    requests = {}
    for node_id in sorted(client.brokers):
        wanted = describe_configs.DescribeConfigsResource(
            resource_type=BROKER, resource_name=str(node_id), configuration_keys=[name]
        )
        requests[node_id] = describe_configs.DescribeConfigsRequest(resources=[wanted])
    values, failure = [], None
    for node_id, answer in client.ask_each(requests).items():
        if isinstance(answer, UnavailableError):
            failure = answer
            continue
        check_partition(answer.results[0], f"Cannot read the settings of broker {node_id}")
        values += [each.value for each in answer.results[0].configs if each.value]
    if failure and not values:
        raise failure
    return values


def alter(client: Client, resource: Resource, values: Mapping[str, str | None]) -> None:
    """None takes a setting back to its default."""
    if resource.kind == TOPIC:
        client.topics([resource.name])
    changes = [
        alter_configs.AlterableConfig(
            name=name, value=value, config_operation=_DELETE if value is None else _SET
        )
        for name, value in values.items()
    ]
    wanted = alter_configs.AlterConfigsResource(
        resource_type=resource.kind, resource_name=resource.name, configs=changes
    )
    request = alter_configs.IncrementalAlterConfigsRequest(resources=[wanted])
    client.retrying(
        lambda: check(
            client.ask(request, resource.node_id).responses[0], f"Cannot change {resource}"
        )
    )
