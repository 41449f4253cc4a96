"""One broker of a test cluster: its port, its folder, and its process while it has one."""

import contextlib
import os
import signal
import socket
import sqlite3
import sys
from pathlib import Path

from ottla.testing import _launcher
from ottla.testing._errors import PATIENCE_S, ClusterError, wait_for

HOST = "127.0.0.1"
ISOLATE, HEAL = signal.SIGUSR1, signal.SIGUSR2


class BrokerProcess:
    def __init__(self, node_id: int, folder: Path, settings: dict[str, str], protocol: str) -> None:
        self.node_id = node_id
        self.pid: int | None = None
        self.is_paused = self.is_isolated = False
        # Bound but not listening, it keeps others off the port while the broker is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((HOST, 0))
        self.port: int = self._reservation.getsockname()[1]
        if sys.platform != "linux":  # Only there can the broker bind beside it.
            self._reservation.close()
        own = folder / f"broker-{node_id}"
        settings = settings | {
            "node.id": str(node_id),
            "listeners": f"{protocol}://{HOST}:{self.port}",
            "log.dirs": str(own),
        }
        paths = own.with_suffix(".log"), own.with_suffix(".status")
        self._launch = _launcher.Launch(settings, folder, *paths)

    @property
    def is_healthy(self) -> bool:
        return self.pid is not None and not (self.is_paused or self.is_isolated)

    def launch(self) -> None:
        self._launch.status_path.write_text("")
        self.pid = _launcher.ask(self._launch)

    def wait_ready(self) -> None:
        def status() -> str | None:
            has_ended = self._reap(waits=False)
            return self._launch.status_path.read_text() or (self.log() if has_ended else None)

        found = wait_for(status, lambda: f"broker {self.node_id} to start", PATIENCE_S)
        if found != _launcher.READY:
            self.kill()
            raise ClusterError(f"Broker {self.node_id} did not start. {found}")

    def send(self, number: int) -> None:
        if self.pid is None:
            raise ClusterError(f"Broker {self.node_id} is not running.")
        os.kill(self.pid, number)

    def freeze(self) -> None:
        """Between two writes to the store. With its lock, it would stop the whole cluster."""
        self.send(0)
        assert self.pid is not None
        path = self._launch.settings["metadata.store.path"]
        with contextlib.closing(sqlite3.connect(path, PATIENCE_S)) as store:
            store.execute("BEGIN IMMEDIATE")
            _launcher.ask(_launcher.Freeze(self.pid))

    def kill(self) -> None:
        if self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                self.send(signal.SIGKILL)
            self._reap(waits=True)

    def stop(self) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        wait_for(
            lambda: self._reap(waits=False) or None,
            lambda: f"broker {self.node_id} to stop",
            PATIENCE_S,
        )

    def close(self) -> None:
        self.kill()
        self._reservation.close()

    def log(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return self._launch.log_path.read_text(errors="replace")
        return ""

    def _reap(self, waits: bool) -> bool:
        if self.pid is not None and _launcher.ask(_launcher.Reap(self.pid, waits)):
            self.pid, self.is_paused, self.is_isolated = None, False, False
        return self.pid is None
