"""Which clients are to push which metrics. Each subscription is a config resource."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from ottla.broker.coordinators.patterns import compile_pattern
from ottla.broker.settings.declaration import Settings, declare, quoted
from ottla.broker.settings.validate import checked_value
from ottla.broker.settings.values import LIST, int32
from ottla.controller.model.metadata import CLIENT_METRICS_CONFIGS, ClusterMetadata
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_EVERYTHING = "*"
_USUAL_INTERVAL_MS, _LEAST_INTERVAL_MS, _MOST_INTERVAL_MS = 300_000, 100, 3_600_000
_ITEMS = LIST.only(all, "a comma-separated list without empty items")


class SubscriptionSettings(Settings):
    metrics: tuple[str, ...] = declare(
        _ITEMS, (), "The beginnings of the names of the metrics to push, or * for all."
    )
    interval_ms: int = declare(
        int32(), _USUAL_INTERVAL_MS, "Time between pushes. They are at most five minutes apart."
    )
    match: tuple[str, ...] = declare(
        _ITEMS, (), "The clients that it applies to, as SELECTOR=PATTERN. All must match."
    )


class Selectors(NamedTuple):
    """What a subscription can match, under Kafka's names."""

    client_instance_id: str
    client_id: str
    client_software_name: str
    client_software_version: str
    client_source_address: str
    client_source_port: str


class Wanted(NamedTuple):
    """Of one client, by all the subscriptions that match it."""

    metrics: tuple[str, ...]
    interval_ms: int

    def includes(self, name: str) -> bool:
        return self.metrics == (_EVERYTHING,) or name.startswith(self.metrics)


class Subscription:
    def __init__(self, config: Mapping[str, str]) -> None:
        """Raises the KafkaError that Kafka has for the fault."""
        declared = SubscriptionSettings.declared
        values = {name: setting.default for name, setting in declared.items()}
        for name, text in config.items():
            if name not in declared:
                raise KafkaError(
                    ErrorCode.INVALID_REQUEST,
                    f"Unknown client metrics configuration: {name[:300]}. "
                    f"There are {', '.join(declared)}.",
                )
            values[name] = checked_value(declared[name], text)
        self.wanted = Wanted(values["metrics"], values["interval.ms"])
        if not _LEAST_INTERVAL_MS <= self.wanted.interval_ms <= _MOST_INTERVAL_MS:
            raise KafkaError(
                ErrorCode.INVALID_REQUEST,
                f"interval.ms must be from {_LEAST_INTERVAL_MS} to {_MOST_INTERVAL_MS}.",
            )
        self._patterns = dict(map(_selector_and_pattern, values["match"]))

    def matches(self, client: Selectors) -> bool:
        return all(
            pattern.fullmatch(getattr(client, selector).encode())
            for selector, pattern in self._patterns.items()
        )


def _selector_and_pattern(item: str) -> tuple[str, Any]:
    selector, _, pattern = (part.strip() for part in item.partition("="))
    if selector not in Selectors._fields or not pattern or "=" in pattern:
        reason = f"Write SELECTOR=PATTERN, with one of {', '.join(Selectors._fields)}."
    else:
        try:
            return selector, compile_pattern(pattern)
        except KafkaError as error:
            reason = str(error.message)
    message = f"Illegal client matching pattern: {quoted(item)}. {reason[:1000]}"
    raise KafkaError(ErrorCode.INVALID_CONFIG, message)


class Subscriptions:
    """Those in the cluster's metadata, read again once it has changed."""

    def __init__(self, metadata: ClusterMetadata) -> None:
        self._metadata = metadata
        self._read_at: object = None
        self._configs: dict[str, Mapping[str, str]] = {}
        self._all: list[Subscription] = []

    def wanted_of(self, client: Selectors) -> Wanted:
        self._refresh()
        matching = [each.wanted for each in self._all if each.matches(client)]
        metrics = {name for each in matching for name in each.metrics}
        return Wanted(
            (_EVERYTHING,) if _EVERYTHING in metrics else tuple(sorted(metrics)),
            min([_USUAL_INTERVAL_MS, *(each.interval_ms for each in matching)]),
        )

    def _refresh(self) -> None:
        metadata = self._metadata
        if metadata.position == self._read_at:
            return
        self._read_at, names = metadata.position, metadata.config_names(CLIENT_METRICS_CONFIGS)
        configs = {name: metadata.config(CLIENT_METRICS_CONFIGS, name) for name in names}
        if configs != self._configs:
            self._configs, self._all = configs, []
            for name, config in configs.items():
                try:
                    self._all.append(Subscription(config))
                except KafkaError as error:  # Its znode was written by something else.
                    logger.warning("Ignoring the subscription %s. %s", name, error.message)
