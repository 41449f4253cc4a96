"""The clients that have asked for their subscription, and what each has pushed last.

Decisions only: the time is passed in.
"""

import math
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.telemetry.subscriptions import Selectors, Wanted
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.compression import CODEC_NAMES

MAX_INSTANCES = 16_384
MAX_SERIES_OF_INSTANCE = 2000
OWN_LABELS = ("client_id", "client_instance_id", "client_software", "user")
"""Those that the broker adds to each series."""
_MAX_LABEL_CHARACTERS = 200
_LEAST_LIFE_S = 60
_INTERVALS_OF_LIFE = 3
_SWEEP_S = 1


class Value(NamedTuple):
    number: float
    is_counter: bool
    is_delta: bool


class Instance:
    """One run of one client."""

    def __init__(self) -> None:
        self.labels: tuple[str, ...] = ()
        self.values: dict[str, Value] = {}
        self.expires_at = 0.0
        self.subscription_id = 0
        self.connection = "", ""
        self.start_over()

    def start_over(self) -> None:
        self._asked_at = self._pushed_at = -math.inf
        self._may_push_early = self._must_ask_again = self._has_ended = False

    def on_ask(self, interval_ms: int, now: float) -> None:
        is_early = now - max(self._asked_at, self._pushed_at) < interval_ms / 1000
        if is_early and not self._must_ask_again:
            raise KafkaError(ErrorCode.THROTTLING_QUOTA_EXCEEDED)
        # A client spreads its first push over the interval.
        self._asked_at, self._may_push_early, self._must_ask_again = now, True, False

    def on_push(
        self, subscription_id: int, codec: int, is_last: bool, interval_ms: int, now: float
    ) -> None:
        """Raises unless the push is to be taken."""
        if self._has_ended:
            raise KafkaError(ErrorCode.INVALID_REQUEST)
        self._has_ended, self._must_ask_again = is_last, False
        if is_last:
            self.expires_at = now + _LEAST_LIFE_S
        elif now - self._pushed_at < interval_ms / 1000 and not self._may_push_early:
            raise KafkaError(ErrorCode.THROTTLING_QUOTA_EXCEEDED)
        self._pushed_at, self._may_push_early = now, False
        if subscription_id != self.subscription_id:
            self._must_ask_again = True
            raise KafkaError(ErrorCode.UNKNOWN_SUBSCRIPTION_ID)
        if not 0 <= codec < len(CODEC_NAMES):
            self._must_ask_again = True
            raise KafkaError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE)


class Instances:
    def __init__(self, max_series: int) -> None:
        self._max_series = max_series
        self._by_user_and_id: OrderedDict[tuple[str, str], Instance] = OrderedDict()
        """The idlest first. One user cannot speak for another's client."""
        self._series_count = 0
        self._swept_at = -math.inf
        self.dropped_points = 0

    def meet(self, user: str, client: Selectors, wanted: Wanted, now: float) -> Instance:
        """The instance that is speaking, which may be new to this broker."""
        self._sweep(now)
        instances, key = self._by_user_and_id, (user, client.client_instance_id)
        if key not in instances:
            if len(instances) == MAX_INSTANCES:
                self._forget(next(iter(instances)))
            instances[key] = Instance()
        instances.move_to_end(key)
        instance, subscription_id = instances[key], _subscription_id(client, wanted)
        connection = client.client_source_address, client.client_source_port
        if subscription_id != instance.subscription_id:
            self._replace_values(instance, {})
        if (subscription_id, connection) != (instance.subscription_id, instance.connection):
            instance.subscription_id, instance.connection = subscription_id, connection
            instance.start_over()
        software = f"{client.client_software_name} {client.client_software_version}"
        labels = client.client_id, client.client_instance_id, software, user
        instance.labels = tuple(text[:_MAX_LABEL_CHARACTERS] for text in labels)
        life_s = max(_INTERVALS_OF_LIFE * wanted.interval_ms / 1000, _LEAST_LIFE_S)
        instance.expires_at = now + life_s
        return instance

    def record(self, instance: Instance, pushed: Mapping[str, Value], dropped: int) -> None:
        """The push replaces the instance's values, except that deltas add up."""
        if instance.expires_at == -math.inf:  # It was forgotten while its push was being read.
            return
        earlier = instance.values
        totals = {series: value for series, value in earlier.items() if value.is_delta}
        values = dict(totals)
        for series, value in pushed.items():
            if value.is_delta and series in totals:
                value = value._replace(number=totals[series].number + value.number)
            values[series] = value
        room = min(self._max_series - self._series_count + len(earlier), MAX_SERIES_OF_INSTANCE)
        if len(values) > room:
            # Those that are still pushed go first, and among them those that are known.
            order = sorted(values, key=lambda series: (series not in pushed, series not in earlier))
            values = {series: values[series] for series in order[:room]}
        if len(pushed) > room:
            warn_of_limit(
                "some of a client's metrics", f"telemetry.max.series is {self._max_series}"
            )
        if dropped:
            warn_of_limit(
                "some of a client's metrics", "they are too many or too long for one push"
            )
        self.dropped_points += dropped + max(len(pushed) - room, 0)
        self._replace_values(instance, values)

    def current(self, now: float) -> list[Instance]:
        self._sweep(now)
        return list(self._by_user_and_id.values())

    def _sweep(self, now: float) -> None:
        if now >= self._swept_at + _SWEEP_S:
            self._swept_at = now
            for key in [k for k, each in self._by_user_and_id.items() if each.expires_at <= now]:
                self._forget(key)

    def _forget(self, key: tuple[str, str]) -> None:
        instance = self._by_user_and_id.pop(key)
        instance.expires_at = -math.inf
        self._replace_values(instance, {})

    def _replace_values(self, instance: Instance, values: dict[str, Value]) -> None:
        self._series_count += len(values) - len(instance.values)
        instance.values = values


def _subscription_id(client: Selectors, wanted: Wanted) -> int:
    """The same on every broker, as a client may ask one and push to another."""
    return zlib.crc32(repr((client.client_instance_id, *wanted)).encode()) >> 1
