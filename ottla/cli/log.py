"""`ottla log`: looks into a stopped broker's files."""

import argparse
import struct
import time
from pathlib import Path
from typing import Any

from ottla._client import json_lines
from ottla._client.places import format_time
from ottla._inert import inert
from ottla.cli.log_files import Batch, Damage, scan
from ottla.cli.output import Progress, counted, in_bytes, note, print_json, say, write, write_line
from ottla.cli.parser import Actions
from ottla.protocol.records import batch as batches
from ottla.protocol.records.compression import CODEC_NAMES
from ottla.protocol.records.markers import read_marker
from ottla.protocol.records.record import Record

_REDRAW_S = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser)
    usages = "ottla-data/orders-0", "ottla-data/orders-0/00000000000000000000.log --records"
    dump = actions.add("dump", _dump, "print the batches in log files", *usages)
    dump.add_argument("--records", action="store_true", help="also each batch's records")
    dump.add_argument("--json", action="store_true", help="print a line of JSON for each batch")
    about = "check every batch, and exit with 1 if there is damage"
    verify = actions.add("verify", _verify, about, "ottla-data", json=True)
    about = "a data folder, a partition's folder or a segment"
    for action in (dump, verify):
        action.add_argument("path", type=Path, metavar="PATH", help=about)


def _verify(args: argparse.Namespace) -> int:
    damage, records, size, redraw_at = [], 0, 0, 0.0
    with Progress() as progress:
        for found in scan(args.path):
            if isinstance(found, Damage):
                damage.append(found)
                continue
            records += found.header.record_count
            size += found.header.size
            if time.monotonic() > redraw_at:
                progress.show(f"Checked {in_bytes(size)}, now in {found.file.parent.name}.")
                redraw_at = time.monotonic() + _REDRAW_S
    if args.json:
        listed = [each._asdict() | {"file": str(each.file)} for each in damage]
        print_json({"ok": not damage, "records": records, "bytes": size, "damage": listed})
    else:
        verdict = f"DAMAGED in {counted(len(damage), 'place')}" if damage else "OK"
        summary = f"{verdict}: {counted(records, 'sound record')}, {in_bytes(size)}."
        say("\n".join([*(inert(str(each)) for each in damage), summary]))
    if damage and not args.json:
        note(
            "A broker copies that back from another replica. If there is none, run `ottla repair`."
        )
    return int(bool(damage))


def _dump(args: argparse.Namespace) -> int:
    status, file = 0, None
    for found in scan(args.path):
        try:
            if isinstance(found, Damage):
                note(f"ottla: {found}")
                status = 1
            elif args.json:
                records = [json_lines.as_object(each) for each in _records(found, args)]
                extra = {"records": records} if args.records else {}
                write(json_lines.to_line({"file": str(found.file)} | _fields(found) | extra))
            else:
                lines = [str(found.file)] * (found.file != file) + [_describe(found)]
                lines += [f"    {_describe_record(each)}" for each in _records(found, args)]
                write_line("\n".join(map(inert, lines)))
                file = found.file
        except (ValueError, KeyError, IndexError, struct.error):
            note(f"ottla: {found.file}, byte {found.position}: the batch's records are malformed.")
            status = 1
    return status


def _records(found: Batch, args: argparse.Namespace) -> list[Record]:
    is_wanted = args.records and not found.header.attributes & batches.CONTROL
    return list(batches.batch_records(found.data)) if is_wanted else []


def _fields(found: Batch) -> dict[str, Any]:
    header, marker = found.header, None
    if header.attributes & batches.CONTROL and header.record_count:
        marker = "commit" if read_marker(found.data).is_commit else "abort"
    return {
        "position": found.position,
        "size": header.size,
        "base_offset": header.base_offset,
        "last_offset": header.next_offset - 1,
        "record_count": header.record_count,
        "leader_epoch": header.leader_epoch,
        "max_timestamp": header.max_timestamp,
        "compression": CODEC_NAMES[header.attributes & batches.CODEC_MASK],
        "producer_id": header.producer_id,
        "producer_epoch": header.producer_epoch,
        "base_sequence": header.base_sequence,
        "is_transactional": bool(header.attributes & batches.TRANSACTIONAL),
        "marker": marker,
    }


def _describe(found: Batch) -> str:
    fields, header = _fields(found), found.header
    content = counted(header.record_count, "transactional " * fields["is_transactional"] + "record")
    parts = [
        f"  offsets {header.base_offset}-{header.next_offset - 1} at byte {found.position}",
        f"{fields['marker']} marker" if fields["marker"] else content,
        f"{header.size} bytes {fields['compression']}",
        format_time(header.max_timestamp),
        f"leader epoch {header.leader_epoch}",
    ]
    if header.producer_id != batches.NO_PRODUCER_ID:
        parts.append(
            f"producer {header.producer_id} epoch {header.producer_epoch} "
            f"sequence {header.base_sequence}"
        )
    return ", ".join(parts)


def _describe_record(record: Record) -> str:
    def text(data: bytes | None) -> str:
        return "null" if data is None else f'"{data.decode(errors="backslashreplace")}"'

    headers = "".join(f" {text(name)}={text(value)}" for name, value in record.headers)
    content = f"key {text(record.key)} value {text(record.value)}{headers and ' headers' + headers}"
    return f"{record.offset} {format_time(record.timestamp)} {content}"
