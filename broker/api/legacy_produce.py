"""Produce in message formats 0 and 1."""

from ottla.broker.api.dispatch import CloseConnectionError, Reply, RequestContext, handles
from ottla.broker.core import Broker
from ottla.protocol.messages.produce import ProduceRequest


# These are advertised because librdkafka before 2.11.1 compresses only if they are.
@handles(ProduceRequest, max_version=2)
def produce_messages(broker: Broker, context: RequestContext, request: ProduceRequest) -> Reply:
    raise CloseConnectionError("it produced in message format 0 or 1, which is not served")
