"""The store on a real ZooKeeper. Only this package imports kazoo."""

from ottla.controller.store.zookeeper.store import open_zookeeper

__all__ = ["open_zookeeper"]
