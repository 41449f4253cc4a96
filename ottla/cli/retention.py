"""Keeps `produce --json` from copying records into a topic that would at once delete them."""

import functools
from typing import NamedTuple

from ottla._client import configs
from ottla._client.client import Client
from ottla._client.errors import DeniedError
from ottla._client.places import format_time
from ottla.cli.lines import InputError
from ottla.cli.output import in_bytes, in_seconds, note

# A record that has less than a tenth of its time left, and less than this, is as good as deleted.
_SOON_MS = 3_600_000
_UNLIMITED = -1


class _Limits(NamedTuple):
    age_ms: int = _UNLIMITED
    size_bytes: int = _UNLIMITED


class Retention:
    """It minds only lines that bring their own timestamp, as those of a copy do."""

    def __init__(self, client: Client, topic: str) -> None:
        self._client = client
        self._topic = topic
        self._has_seen_any = False

    def require_kept(self, timestamp_ms: int, now_ms: int) -> None:
        """Raises ValueError. Retention takes a negative timestamp for none."""
        self._has_seen_any = True
        age_ms = self._limits.age_ms
        kept_ms = age_ms - min(age_ms // 10, _SOON_MS)
        if age_ms != _UNLIMITED and 0 <= timestamp_ms < now_ms - kept_ms:
            is_in_seconds = now_ms // 2000 < timestamp_ms < now_ms // 500
            raise ValueError(
                f"its time is {format_time(timestamp_ms)}, and the retention of {self._topic} is "
                f"about to delete what is older than {in_seconds(age_ms / 1000)}. "
                f"{'Timestamps are in milliseconds, not seconds. ' * is_in_seconds}"
                f"{self._remedy('retention.ms')}"
            )

    def require_room(self, partition_bytes: int) -> None:
        if self._has_seen_any and _UNLIMITED < self._limits.size_bytes < partition_bytes:
            raise InputError(
                f"A partition got {in_bytes(partition_bytes)}, and the retention of {self._topic} "
                f"deletes the oldest records beyond {in_bytes(self._limits.size_bytes)}. "
                f"{self._remedy('retention.bytes')}."
            )

    def _remedy(self, setting: str) -> str:
        return (
            f"Keep them with `ottla configs set --topic {self._topic} {setting}=-1`, "
            "or pass --ignore-retention"
        )

    @functools.cached_property
    def _limits(self) -> _Limits:
        try:
            described = configs.describe(self._client, configs.Resource(configs.TOPIC, self._topic))
        except DeniedError:
            note(f"ottla: You may not see the retention of {self._topic}, so it goes unchecked.")
            return _Limits()
        settings = {each.name: each.value or "" for each in described}
        if "delete" not in settings["cleanup.policy"]:
            return _Limits()
        is_restamped = settings["message.timestamp.type"] == "LogAppendTime"
        age_ms = _UNLIMITED if is_restamped else int(settings["retention.ms"])
        return _Limits(age_ms, int(settings["retention.bytes"]))
