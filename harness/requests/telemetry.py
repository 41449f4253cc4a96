"""A client that pushes whatever metrics a test makes up, in OpenTelemetry's format."""

import struct
import uuid

from harness.waiting import wait_until
from harness.wire import Connection
from ottla.protocol.messages.get_telemetry_subscriptions import GetTelemetrySubscriptionsRequest
from ottla.protocol.messages.push_telemetry import PushTelemetryRequest

DELTA, CUMULATIVE = 1, 2


def _field(number, content):
    size, prefix = len(content), bytearray([number << 3 | 2])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size]) + content


def metric(name, value, labels=None, temporality=None):
    """A gauge, or with `temporality` a sum that only rises. Join several to make a payload."""
    point = (
        struct.pack("<Bq", 0x31, value) if type(value) is int else struct.pack("<Bd", 0x21, value)
    )
    for key, text in (labels or {}).items():
        point += _field(7, _field(1, key.encode()) + _field(2, _field(1, text.encode())))
    if temporality:
        body = _field(7, _field(1, point) + bytes([0x10, temporality, 0x18, 1]))
    else:
        body = _field(5, _field(1, point))
    return _field(1, _field(2, _field(2, _field(1, name.encode()) + body)))


class Pusher(Connection):
    instance_id = bytes(16)
    subscription_id = 0

    def ask(self):
        answer = self.call(GetTelemetrySubscriptionsRequest(client_instance_id=self.instance_id))
        if not answer.error_code:
            self.instance_id = answer.client_instance_id
            self.subscription_id = answer.subscription_id
        return answer

    def ask_as_new(self):
        self.instance_id = uuid.uuid4().bytes
        return self.ask()

    def wait_until_wanted(self, *metrics):
        def answer_if_so():
            answer = self.ask_as_new()
            return sorted(answer.requested_metrics) == sorted(metrics) and answer

        return wait_until(answer_if_so, f"a subscription to {metrics}")

    def push(self, payload=b"", **fields):
        own = {"client_instance_id": self.instance_id, "subscription_id": self.subscription_id}
        return self.call(PushTelemetryRequest(metrics=payload, **own | fields)).error_code
