"""The quotas of users and client ids."""

from collections.abc import Mapping
from typing import NamedTuple

from ottla._client.client import Client
from ottla._client.errors import check
from ottla.protocol.messages import alter_client_quotas as altering
from ottla.protocol.messages.describe_client_quotas import DescribeClientQuotasRequest

DEFAULT = "<default>"
"""Stands for every user, or every client id, that has no quota of its own."""


class Quota(NamedTuple):
    user: str | None
    client_id: str | None
    ip: str | None
    name: str
    value: float


def describe(client: Client) -> list[Quota]:
    response = client.ask(DescribeClientQuotasRequest())
    check(response, "Cannot list the quotas")
    quotas = []
    for entry in response.entries or ():
        names = {
            part.entity_type: DEFAULT if part.entity_name is None else part.entity_name
            for part in entry.entity
        }
        entity = names.get("user"), names.get("client-id"), names.get("ip")
        for each in entry.values:
            value = int(each.value) if each.value.is_integer() else each.value
            quotas.append(Quota(*entity, each.key, value))
    return sorted(quotas, key=lambda quota: [part or "" for part in quota[:4]])


def alter(
    client: Client, user: str | None, client_id: str | None, values: Mapping[str, float | None]
) -> None:
    """None removes a quota."""
    entity = [
        altering.EntityData(entity_type=kind, entity_name=None if name == DEFAULT else name)
        for kind, name in (("user", user), ("client-id", client_id))
        if name is not None
    ]
    changes = [
        altering.OpData(key=name, value=value or 0.0, remove=value is None)
        for name, value in values.items()
    ]
    client.ask_controller(
        altering.AlterClientQuotasRequest(entries=[altering.EntryData(entity=entity, ops=changes)]),
        lambda response: check(response.entries[0], "Cannot change the quota"),
    )
