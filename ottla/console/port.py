"""The broker's side of the console's port: it answers what the web process asks."""

import contextlib
import itertools
import json
import logging
from typing import Any

import trio

from ottla._web.entrance import describe_entrance
from ottla._web.port import WebPort
from ottla.broker.server import Started
from ottla.broker.settings import BrokerSettings
from ottla.console import znodes
from ottla.console.figures import snapshot, unreadiness
from ottla.controller.store.interface import StoreError

logger = logging.getLogger(__name__)


class HttpPort(WebPort):
    NAME, FLAG, DEFAULT_PORT, MODULE = "console", "--http", 9080, "ottla.console.process"

    def __init__(self, address: str, settings: BrokerSettings, log_format: str) -> None:
        super().__init__(address, settings, log_format)
        self._gathering = trio.Lock()
        self._members: dict[int, int] = {}

    def note_started(self, started: Started) -> None:
        super().note_started(started)
        started.broker.exports_metrics = True

    async def _attend(self, stream: trio.SocketStream) -> None:
        """Questions and answers are lines of JSON. A slow one does not hold up a health check."""
        sending = trio.Lock()

        async def reply_to(line: bytes) -> None:
            number, question, argument = json.loads(line)
            try:
                reply = [number, await self._answer(question, argument), None]
            except (StoreError, OSError) as error:
                reply = [number, None, str(error)]
            except Exception:
                logger.exception("Could not answer the console.")
                reply = [number, None, "The broker failed. See its log."]
            with contextlib.suppress(trio.BrokenResourceError):
                async with sending:
                    await stream.send_all(json.dumps(reply).encode() + b"\n")

        async with stream, trio.open_nursery() as nursery:
            unfinished = b""
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in stream:
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    for line in lines:
                        nursery.start_soon(reply_to, line)
            nursery.cancel_scope.cancel()

    async def _answer(self, question: str, argument: str) -> Any:
        if question == "unreadiness":
            return unreadiness(self.started.broker) if self.started else "it is starting"
        if self.started is None:
            raise StoreError("The broker is still starting.")
        if question == "is_disk_full":
            return self.started.broker.logs.reserve.is_full
        if question == "entrance":
            broker, listeners, advertised, _ = self.started
            return describe_entrance(broker.static_settings, listeners, advertised)
        if question == "snapshot":
            async with self._gathering:  # Or many scrapes would add up to long turns of the loop.
                return await snapshot(self.started.broker)
        if question == "client metrics":
            async with self._gathering:
                return await self.started.broker.telemetry.snapshot()
        if question == "principals with hosts":
            entries = itertools.chain(*self.started.broker.metadata.acls.values())
            return list({each.principal for each in entries if each.host != "*"})
        if question == "members":
            with contextlib.suppress(StoreError):  # The page matters most while the store is away.
                self._members = await znodes.read_members(self.started.broker.store)
            return self._members
        return await znodes.read(self.started.broker.store, argument)
