"""A broker's end of a simulated connection: the real chain, without a socket."""

from functools import partial

from ottla.broker.api.dispatch import CloseConnectionError
from ottla.broker.log.files import Region
from ottla.broker.serving.chain import Chain
from ottla.broker.serving.client import Client


class Served:
    """One request at a time. The answer is the reply's bytes, or None for a reset."""

    def __init__(self, world, services, unanswered):
        self._world, self._soon, self._unanswered = world, services.scheduler.soon, unanswered
        client = Client(services, "PLAINTEXT", "127.0.0.1", self._reset, self._reset)
        self._chain = Chain(services, client, self, lambda: self._soon(self._collect))
        self._answer = None

    def serve(self, frame, answer):
        # Whatever is unanswered when the process ends sees its connection reset.
        self._answer, self._unanswered[answer] = answer, None
        self._soon(partial(self._take, memoryview(bytearray(frame))[4:]))

    def hang_up(self):
        self._soon(self._reset)

    def add(self, correlation_id, has_tags, body):
        parts = (part.read() if type(part) is Region else part for part in body)
        self._reply(bytearray(4 + has_tags) + b"".join(parts))

    def _take(self, frame):
        try:
            assert self._chain.is_open and self._chain.take(frame)
        except Exception as error:
            self._chain.fail(error)
        self._soon(self._collect)

    def _collect(self):
        try:
            self._chain.collect()
        except (OSError, CloseConnectionError) as error:
            self._world.note(f"A connection is closed: {error!r}")
            self._reset()

    def _reset(self, *_):
        self._chain.close()
        self._reply(None)

    def _reply(self, data):
        answer, self._answer = self._answer, None
        if answer in self._unanswered:
            del self._unanswered[answer]
            answer(data)
