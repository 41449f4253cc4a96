"""An episode of one client's telemetry, under subscriptions that match it alone.

Kafka offers these requests only with a plug-in that receives the metrics, but always answers them.
"""

import threading

from compat_tests.differential.scripted import CLIENT_METRICS, ScriptedEpisode
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.get_telemetry_subscriptions import GetTelemetrySubscriptionsRequest
from ottla.protocol.messages.list_config_resources import ListConfigResourcesRequest
from ottla.protocol.messages.push_telemetry import PushTelemetryRequest
from ottla.protocol.schema import ZERO_ID

# A change to any subscription makes Kafka start afresh with every client.
_TURN = threading.Lock()
_ASK_AGAIN = ErrorCode.UNKNOWN_SUBSCRIPTION_ID, ErrorCode.UNSUPPORTED_COMPRESSION_TYPE


class TelemetryEpisode(ScriptedEpisode):
    REQUESTS = 50

    def run(self):
        with _TURN:
            return super().run()

    def _begin(self):
        self._connections = self._connect(client_id=self._world.prefix)
        self._instance_id, self._subscription_id, self._was_refused = ZERO_ID, 0, False
        self._subscribe()
        return {
            self._subscribe: 1,
            self._get: 3,
            self._push: 4,
            self._list_config_resources: 0.5,
            lambda: self._step(ListConfigResourcesRequest(), 0): 0.3,
        }

    def _subscribe(self):
        prefix = self._world.prefix
        settings = {
            # It is always a change, and never so short that it could pass during the episode.
            "interval.ms": self._pick([str(200_000 + len(self.sent))], ["99", "3600001", "soon"]),
            "metrics": self._pick(["*", "org.apache.kafka.", "a,b", ""]),
            "match": self._pick(
                [f"client_id={prefix}", f"client_id={prefix}.*", f"client_id={prefix}other"],
                ["client_id=(", "colour=red", "client_id"],
            ),
        }
        if self._configure(CLIENT_METRICS, prefix + self._pick("st"), settings):
            self._connections = self._connect(client_id=prefix)  # So that ottla starts afresh too.

    def _get(self):
        instance_id = self._pick([self._instance_id, self._instance_id, ZERO_ID])
        request = GetTelemetrySubscriptionsRequest(client_instance_id=instance_id)
        reply = self._step(request, 0, self._connections)
        if not reply.error_code:
            self._subscription_id = reply.subscription_id
            self._instance_id = reply.client_instance_id if instance_id == ZERO_ID else instance_id
            if self._was_refused and instance_id != ZERO_ID:
                self._instance_id = ZERO_ID  # Its next push would be a listed difference.
            self._was_refused = False

    def _push(self):
        stranger = f"{self._world.prefix}{len(self.sent)}".encode().ljust(len(ZERO_ID))
        request = PushTelemetryRequest(
            client_instance_id=self._pick([self._instance_id], [ZERO_ID, stranger]),
            subscription_id=self._pick([self._subscription_id], [7]),
            terminating=self._chance.random() < 0.1,
            compression_type=self._pick([0], [9, -1]),
            metrics=self._pick([b""], [bytes((1 << 20) + 1)]),
        )
        self._was_refused |= self._step(request, 0, self._connections).error_code in _ASK_AGAIN
        if request.terminating:
            self._step(request, 0, self._connections)
            self._instance_id = ZERO_ID
