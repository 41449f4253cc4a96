"""The flags of every command that talks to a broker, and the client that they describe."""

import argparse
import sys
from pathlib import Path

from ottla._client.client import Client
from ottla._client.connection import Address
from ottla._client.errors import DEFAULT_SERVERS
from ottla.cli.output import note
from ottla.cli.parser import number, pair
from ottla.protocol.security.client import client_security
from ottla.protocol.security.errors import SecuritySettingError

_SECURITY_PREFIXES = (
    "security.",
    "ssl.",
    "sasl.",
    "enable.ssl.",
    "schema.registry.",
    "basic.auth.",
    "bearer.auth.",
)
_PLAIN_SETTINGS = "bootstrap.servers", "client.id"


def add_connection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("connection").add_argument
    add("-b", "--bootstrap-server", metavar="HOST:PORT", help=f"default: {DEFAULT_SERVERS}")
    add(
        "--command-config",
        type=Path,
        metavar="FILE",
        help="client properties for TLS and SASL, by Java's or librdkafka's names",
    )
    add(
        "-X",
        dest="client_settings",
        action="append",
        default=[],
        type=pair,
        metavar="key=value",
        help="one such property; may be repeated",
    )
    add(
        "--timeout",
        type=number(1, 86400),
        default=30,
        metavar="SECONDS",
        help="how long to wait for a broker or a leader (default: 30)",
    )


def client_properties(args: argparse.Namespace) -> dict[str, str]:
    properties = {}
    if args.command_config:
        from ottla._properties import read_properties

        # The file is often an application's too, so its other settings are no mistake.
        properties = {name: value for name, value, _ in read_properties(args.command_config)}
    for name, value in args.client_settings:
        if not name.startswith(_SECURITY_PREFIXES) and name not in _PLAIN_SETTINGS:
            raise SecuritySettingError(
                f"-X {name} would have no effect. It takes bootstrap.servers, client.id, "
                "security.protocol, and the ssl, sasl and schema registry properties."
            )
        properties[name] = value
    return properties


def connect(args: argparse.Namespace) -> Client:
    properties = client_properties(args)
    return Client(
        args.bootstrap_server or properties.get("bootstrap.servers") or DEFAULT_SERVERS,
        client_security(properties),
        args.timeout,
        properties.get("client.id", "ottla"),
        on_silence=_note_silence if sys.stderr.isatty() else None,
    )


def _note_silence(address: Address) -> None:
    note(f"ottla: Still waiting for the broker at {address}.")
