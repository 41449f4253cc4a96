"""Parses `HOSTS[/chroot]`."""

import ipaddress
import re

from ottla.controller.store.interface import InvalidPathError, StoreError
from ottla.controller.store.validation import validate_path

DEFAULT_PORT = 2181

_SERVER = re.compile(r"([\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", re.A)


def parse_connect(connect: str) -> tuple[str, str]:
    """Returns the servers, each with its port, and the chroot, which is empty if there is none."""
    hosts, slash, rest = connect.strip().partition("/")
    servers = []
    for server in hosts.split(","):
        match = _SERVER.fullmatch(server.strip())
        port = int(match[2] or DEFAULT_PORT) if match else 0
        if not match or not 0 < port < 65536 or not _is_host(match[1]):
            raise _malformed(connect, f"{server!a} is not a host and port.")
        servers.append(f"{match[1]}:{port}")
    chroot = slash + rest if rest else ""
    try:
        validate_path(chroot or "/")
    except InvalidPathError as error:
        raise _malformed(connect, str(error)) from None
    return ",".join(servers), chroot


def _malformed(connect: str, problem: str) -> StoreError:
    return StoreError(
        f"Bad ZooKeeper address {connect!a}: {problem} Write HOST:PORT[,HOST:PORT...][/chroot]."
    )


def _is_host(host: str) -> bool:
    if host.startswith("["):
        try:
            ipaddress.IPv6Address(host[1:-1])
        except ValueError:
            return False
    return True
