"""Every fuzz target."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from tests.fuzz import files, parsers, serving


class Target(NamedTuple):
    open: Callable
    """`with open(empty_folder) as (run, seeds)`. `run(data)` raises if it finds a bug."""
    quick_runs: int
    """How many mutations `make test` tries."""


def _pure(run, seeds, quick_runs):
    return Target(lambda folder: nullcontext((run, seeds())), quick_runs)


TARGETS = {
    "frames": _pure(parsers.frames, parsers.frame_seeds, 500),
    "messages": _pure(parsers.messages, parsers.message_seeds, 3000),
    "requests": Target(serving.requests, 1000),
    "batches": _pure(parsers.record_batches, parsers.batch_seeds, 3000),
    "message-sets": _pure(parsers.message_sets, parsers.message_set_seeds, 3000),
    "kernel": _pure(parsers.kernel, parsers.kernel_seeds, 2000),
    "internal-records": _pure(parsers.internal_records, parsers.internal_record_seeds, 3000),
    "znodes": _pure(parsers.znode_contents, parsers.znode_seeds, 5000),
    "security-texts": _pure(parsers.security_texts, parsers.security_text_seeds, 3000),
    "properties": Target(files.properties, 500),
    "log-files": Target(files.log_files, 300),
    "folder-files": Target(files.folder_files, 300),
}
