"""Notices KRaft settings that describe a cluster of several nodes."""

import socket
from collections.abc import Collection, Mapping

from ottla.broker.settings.listeners import Listener

_QUORUMS = (
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "initial.controllers",
)


def setting_with_other_nodes(
    texts: Mapping[str, str], node_id: int, own: Collection[Listener]
) -> str | None:
    """`own` are this node's listeners, bound or advertised, with those of its controller."""
    is_controller = "controller" in texts.get("process.roles", "controller").lower()
    for name in _QUORUMS:
        nodes = set(texts.get(name, "").replace(",", " ").split())
        if nodes and not (is_controller and len(nodes) == 1 and _is_own(nodes.pop(), node_id, own)):
            return name
    return None


def _is_own(node: str, node_id: int, own: Collection[Listener]) -> bool:
    voter_id, is_voter, _ = node.partition("@")
    if is_voter:
        return voter_id == str(node_id)
    host, _, port = node.rpartition(":")
    if own and port not in {str(listener.port) for listener in own}:
        return False
    host = host.strip("[]")
    return host in {listener.host for listener in own} or _is_this_machine(host)


def _is_this_machine(host: str) -> bool:
    """A container's name is often known only to DNS."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except (OSError, TypeError, ValueError):
        return False
    return True
