"""The multiRead request of ZooKeeper 3.6 and later, which kazoo lacks."""

from collections.abc import Sequence
from typing import Any

from kazoo.exceptions import EXCEPTIONS, NoNodeError
from kazoo.protocol.serialization import (
    GetData,
    MultiHeader,
    Transaction,
    int_struct,
    read_buffer,
    stat_struct,
)
from kazoo.protocol.states import ZnodeStat

from ottla.controller.store.interface import Node


def node_from(data: bytes | None, stat: Any) -> Node:
    return Node(data or b"", stat.version, stat.czxid, stat.mzxid, stat.ephemeralOwner)


class MultiRead:
    """Reads the data of several nodes. It has the shape of kazoo's own requests."""

    type = 22

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def serialize(self) -> bytes:
        return bytes(Transaction([GetData(path, None) for path in self._paths]).serialize())

    def deserialize(self, buffer: bytes, offset: int) -> list[Node | Exception | None]:
        results: list[Node | Exception | None] = []
        for _ in self._paths:
            header, offset = MultiHeader.deserialize(buffer, offset)
            if header.type == GetData.type:
                data, offset = read_buffer(buffer, offset)
                results.append(node_from(data, ZnodeStat(*stat_struct.unpack_from(buffer, offset))))
                offset += stat_struct.size
            else:
                (code,) = int_struct.unpack_from(buffer, offset)
                offset += int_struct.size
                results.append(None if code == NoNodeError.code else EXCEPTIONS[code]())
        return results
