"""One node of the metadata tree, without the secrets that it may hold."""

import json
import re
from typing import Any

import trio

from ottla.controller.store.interface import Store, StoreError
from ottla.controller.znodes import BROKER_EPOCHS, SECRET_PATHS, decode_broker_epochs

_MAX_CHILDREN = 2000
_MAX_SHOWN_BYTES = 256 << 10
_PATIENCE_S = 2
_SECRET_NAME = re.compile(r"scram|sasl|ssl|password|secret|token", re.IGNORECASE)
_MAY_HOLD_SECRETS = tuple(f"{root}/" for root in SECRET_PATHS)
_HIDDEN = "(hidden)"


async def read(store: Store | None, path: str) -> dict[str, Any] | None:
    with trio.move_on_after(_PATIENCE_S):
        if store is not None:
            if (node := await store.get(path)) is None:
                return None
            children = await store.children(path) or []
            data = _censored(node.data) if path.startswith(_MAY_HOLD_SECRETS) else node.data
            return {
                "data": data[:_MAX_SHOWN_BYTES].decode(errors="backslashreplace"),
                "version": node.version,
                "is_ephemeral": node.owner != 0,
                "children": children[:_MAX_CHILDREN],
                "child_count": len(children),
                "size": len(node.data),
                "is_cut": len(data) > _MAX_SHOWN_BYTES,
            }
    raise StoreError("The metadata store does not answer.")


async def read_members(store: Store | None) -> dict[int, int]:
    """Each broker that has ever joined the cluster, with its latest epoch."""
    with trio.move_on_after(_PATIENCE_S):
        if store is not None:
            return decode_broker_epochs(await store.get(BROKER_EPOCHS))
    raise StoreError("The metadata store does not answer.")


def _censored(data: bytes) -> bytes:
    def censor(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: _HIDDEN if _SECRET_NAME.search(name) else v for name, v in fields.items()}

    try:
        return json.dumps(json.loads(data, object_hook=censor)).encode()
    except (ValueError, RecursionError):
        return data and _HIDDEN.encode()
