"""The store on a real ZooKeeper. Only this package imports kazoo."""

from ottla.controller.store.zookeeper.security import ZooKeeperSecurity
from ottla.controller.store.zookeeper.store import open_zookeeper

__all__ = ["ZooKeeperSecurity", "open_zookeeper"]
