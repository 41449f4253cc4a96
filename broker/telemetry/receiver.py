"""A broker's end of client telemetry."""

import json
from typing import Any

import trio

from ottla.broker.platform.limits import over_limit
from ottla.broker.settings import BrokerSettings
from ottla.broker.telemetry.instances import OWN_LABELS, Instance, Instances
from ottla.broker.telemetry.subscriptions import Subscriptions, Wanted
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.compression import InflatedTooLargeError


class Receiver:
    def __init__(self, settings: BrokerSettings, metadata: ClusterMetadata) -> None:
        self.subscriptions = Subscriptions(metadata)
        self.instances = Instances(settings.telemetry_max_series)
        self._max_bytes = settings.telemetry_max_bytes
        self._reading = trio.Lock()
        """A push takes many times its size while it is read."""

    async def take(self, instance: Instance, payload: bytes, codec: int, wanted: Wanted) -> None:
        # Most clients only ever ask what is wanted, and protobuf takes megabytes.
        from ottla.broker.telemetry.series import read_push

        try:
            async with self._reading:
                push = await read_push(payload, codec, self._max_bytes, wanted)
        except InflatedTooLargeError:
            raise self.too_large(ErrorCode.INVALID_RECORD) from None
        except ValueError:
            raise KafkaError(ErrorCode.INVALID_RECORD) from None
        self.instances.record(instance, *push)

    def too_large(self, code: ErrorCode) -> KafkaError:
        return over_limit("a client's metrics", "telemetry.max.bytes", self._max_bytes, code)

    async def snapshot(self) -> dict[str, Any]:
        """Each of `pushed` is the JSON of an instance's labels and of its values by series."""
        instances, pushed = self.instances.current(trio.current_time()), []
        for each in instances:
            if each.values:
                pushed.append(
                    json.dumps([dict(zip(OWN_LABELS, each.labels, strict=True)), each.values])
                )
                await trio.lowlevel.checkpoint()
        dropped = self.instances.dropped_points
        return {"instances": len(instances), "dropped_points": dropped, "pushed": pushed}
