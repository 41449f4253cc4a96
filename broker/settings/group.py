"""The settings that one group can have.

`KIND.NAME` falls back on the broker's `group.KIND.NAME`, and is held between the broker's
`group.KIND.min.NAME` and `group.KIND.max.NAME`, as far as the broker has such settings.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from ottla.broker.settings.broker import BrokerSettings, limit_names
from ottla.broker.settings.declaration import InvalidValueError, Setting, declare
from ottla.broker.settings.subjects.coordinators import assignor_offload
from ottla.broker.settings.subjects.shares import ShareGroupSettings
from ottla.broker.settings.subjects.streams import StreamsGroupSettings
from ottla.broker.settings.values import int32


class GroupSettings(ShareGroupSettings, StreamsGroupSettings):
    consumer_session_timeout_ms: int = declare(
        int32(1), None, "How long a member of the group may be silent before it is dropped."
    )
    consumer_heartbeat_interval_ms: int = declare(
        int32(1), None, "Time between the heartbeats of the group's members."
    )
    consumer_assignment_interval_ms: int = declare(
        int32(0), None, "Least time between two assignments of the group."
    )
    consumer_assignor_offload_enable: bool = assignor_offload()

    def __init__(self, broker: BrokerSettings, overrides: Mapping[str, str]) -> None:
        """What was stored may come from anywhere, or predate the limits, so it never raises."""
        values, inherited = vars(self), vars(broker)
        for attribute, fallback, default in _USUAL:
            values[attribute] = inherited.get(fallback, default)
        for name, text in overrides.items():
            if setting := self.declared.get(name):
                with contextlib.suppress(InvalidValueError):
                    self._assign({name: within_limits(broker, name, setting.parse(text))})


# Worked out once, since each heartbeat asks for its group's settings.
_USUAL = [
    (name.replace(".", "_"), f"group.{name}".replace(".", "_"), setting.default)
    for name, setting in GroupSettings.declared.items()
]


def group_fallback(name: str) -> Setting | None:
    return BrokerSettings.declared.get(f"group.{name}")


def group_limits(broker: BrokerSettings, name: str) -> tuple[int | None, int | None]:
    low, high = (
        broker.value_of(limit) if limit in broker.declared else None
        for limit in limit_names(f"group.{name}")
    )
    return low, high


def within_limits(broker: BrokerSettings, name: str, value: Any) -> Any:
    low, high = group_limits(broker, name)
    if low is not None and value < low:
        return low
    return high if high is not None and value > high else value
