"""Hands out producer ids, from blocks that the controller stored before any was used."""

import trio

from ottla.broker.controller_client import ControllerClient
from ottla.controller.commands import AllocateProducerIds

_BLOCK_SIZE = 1000


class ProducerIds:
    def __init__(self, node_id: int, controller: ControllerClient) -> None:
        self._request = AllocateProducerIds(node_id, _BLOCK_SIZE)
        self._controller = controller
        self._unused = iter(range(0))
        self._lock = trio.Lock()

    async def take(self) -> int:
        async with self._lock:
            while (producer_id := next(self._unused, None)) is None:
                first = (await self._controller.call(self._request)).first_producer_id
                self._unused = iter(range(first, first + _BLOCK_SIZE))
            return producer_id
