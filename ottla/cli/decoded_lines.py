"""The lines of `consume --decode registry`."""

import argparse
from collections.abc import Callable

from ottla._client.client import TopicPartition
from ottla._client.json_lines import as_object
from ottla._explained import ExplainedError
from ottla.cli.output import counted, note
from ottla.protocol.records.record import Record
from ottla.registry.client import RegistryClient
from ottla.registry.formats import exact_json
from ottla.registry.records.decoder import Decoded, Decoder
from ottla.registry.wire import KEY_HEADER, VALUE_HEADER, UndecodableError

_HEADERS = {"key": KEY_HEADER, "value": VALUE_HEADER}


class DecodedLines:
    def __init__(
        self,
        registry: RegistryClient,
        args: argparse.Namespace,
        as_line: Callable[[TopicPartition, Record], bytes],
    ) -> None:
        self._args = args
        self._as_line = as_line
        self._failures = 0
        decoder = Decoder(registry, args.topic)
        shown = ("key", "value") if args.json else args.format.names if args.format else ["value"]
        readers = {"key": decoder.key, "value": decoder.value}
        self._readers = {part: read for part, read in readers.items() if part in shown}

    def line(self, partition: TopicPartition, record: Record) -> bytes:
        found: dict[str, Decoded] = {}
        for part, read in self._readers.items():
            try:
                if decoded := read(record):
                    found[part] = decoded
            except UndecodableError as error:
                return self._failed(partition, record, part, error)
        if self._args.json:
            return _json_line(partition, record, found)
        texts = {part: exact_json.printable(each.json).encode() for part, each in found.items()}
        key, value = texts.get("key", record.key), texts.get("value", record.value)
        return self._as_line(partition, record._replace(key=key, value=value))

    def require_all_decoded(self) -> None:
        if self._failures:
            raise ExplainedError(f"{counted(self._failures, 'record')} could not be decoded.")

    def _failed(
        self, partition: TopicPartition, record: Record, part: str, why: Exception
    ) -> bytes:
        problem = f"Cannot decode the {part} at offset {record.offset} of {partition}: {why}."
        if self._args.group is not None:
            # To go on would commit a record that was never printed.
            raise ExplainedError(
                f"{problem} The group stops there. To pass it, read it without --decode."
            )
        self._failures += 1
        if self._args.share is not None:
            note(f"ottla: {problem} It is released, and this worker stops.")
            return b""
        note(f"ottla: {problem}")
        return _json_line(partition, record, {}, problem) if self._args.json else b""


def _json_line(
    partition: TopicPartition, record: Record, found: dict[str, Decoded], problem: str = ""
) -> bytes:
    used = {_HEADERS[part] for part in found}
    headers = tuple(header for header in record.headers if header[0] not in used)
    members = {}
    for name, value in (partition._asdict() | as_object(record._replace(headers=headers))).items():
        if decoded := found.get(part := name.removesuffix("_base64")):
            members[part] = decoded.json
            members[f"{part}_schema_id"] = exact_json.dumps(decoded.schema_id)
        else:
            members[name] = exact_json.dumps(value)
    if problem:
        members["error"] = exact_json.dumps(problem)
    text = ",".join(f'"{name}":{member}' for name, member in members.items())
    return f"{{{exact_json.printable(text)}}}\n".encode()
