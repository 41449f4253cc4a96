"""Places in a partition, as the arguments of commands."""

import argparse

from ottla._client import reading
from ottla._client.client import Client
from ottla._client.offsets import Offsets
from ottla._client.places import Place, parse_place
from ottla.cli.output import note


def place(text: str) -> Place:
    try:
        return parse_place(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def note_disorder(client: Client, offsets: Offsets, at: Place, outcome: str) -> None:
    """For where a time has to become one offset. `outcome` is that of the earlier records."""
    if remark := reading.disorder(client, offsets, at):
        note(f"ottla: {remark} They {outcome}.")
