"""The methods that block, for async tests. Each runs in a thread, so the test's clients go on."""

import functools
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ottla.testing._errors import ABANDONED, event_loop

if TYPE_CHECKING:
    from ottla.testing._cluster import Cluster
    from ottla.testing._faults import Fault

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaitable(*arguments: P.args, **keywords: P.kwargs) -> T:
        abandoned = threading.Event()

        def call() -> T:
            ABANDONED.set(abandoned)
            return method(*arguments, **keywords)

        try:
            if event_loop() == "trio":
                import trio

                return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
            import asyncio

            return await asyncio.to_thread(call)
        finally:
            abandoned.set()

    return awaitable


class AsyncCluster:
    def __init__(self, cluster: "Cluster") -> None:
        self.allow = _in_thread(cluster.allow)
        self.create_topic = _in_thread(cluster.create_topic)
        self.configure_group = _in_thread(cluster.configure_group)
        self.seed = _in_thread(cluster.seed)
        self.records = _in_thread(cluster.records)
        self.wait_for_records = _in_thread(cluster.wait_for_records)
        self.committed_offsets = _in_thread(cluster.committed_offsets)
        self.wait_for_commit = _in_thread(cluster.wait_for_commit)
        self.leader = _in_thread(cluster.leader)
        self.coordinator = _in_thread(cluster.coordinator)
        self.move_leader = _in_thread(cluster.move_leader)
        self.wait_in_sync = _in_thread(cluster.wait_in_sync)
        self.kill = _in_thread(cluster.kill)
        self.stop = _in_thread(cluster.stop)
        self.start = _in_thread(cluster.start)
        self.pause = _in_thread(cluster.pause)
        self.resume = _in_thread(cluster.resume)
        self.isolate = _in_thread(cluster.isolate)
        self.heal = _in_thread(cluster.heal)


class AsyncFault:
    def __init__(self, fault: "Fault") -> None:
        self.wait = _in_thread(fault.wait)
