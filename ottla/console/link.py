"""The web process's line to its broker, for what Kafka's protocol does not tell."""

import itertools
import json
import queue
import socket
import threading
from typing import Any

from ottla._client.errors import UnavailableError

_PATIENCE_S = 5


class BrokerLink:
    """For any number of threads."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[tuple[Any, str | None]]] = {}
        self._sending = threading.Lock()
        threading.Thread(target=self._receive, daemon=True).start()

    def ask(self, question: str, argument: str = "") -> Any:
        number = next(self._numbers)
        replies = self._waiting[number] = queue.SimpleQueue()
        try:
            with self._sending:
                self._channel.sendall(json.dumps([number, question, argument]).encode() + b"\n")
            answer, problem = replies.get(timeout=_PATIENCE_S)
        except (queue.Empty, OSError):
            problem = "The broker does not answer."
        finally:
            del self._waiting[number]
        if problem:
            raise UnavailableError(problem)
        return answer

    def _receive(self) -> None:
        for line in self._channel.makefile("rb"):
            number, answer, problem = json.loads(line)
            if replies := self._waiting.get(number):
                replies.put((answer, problem))
