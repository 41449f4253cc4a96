"""One broker's machine: its disk, and the process that is started again whenever it ends."""

import contextlib
import errno

import trio

from ottla.broker.folder import journal
from ottla.broker.folder.data_folder import DataFolderError
from ottla.broker.log.files import SyncFailedError
from ottla.broker.repair.site import Site
from ottla.broker.repair.survey import survey
from ottla.broker.server import run_broker
from ottla.broker.settings import BrokerSettings
from ottla.controller.store.interface import RefusedError, SessionLostError, StoreUnavailableError
from tests.simulation import kernel
from tests.simulation.disk import Disk
from tests.simulation.platform import ROOT, platform_of
from tests.simulation.served import Served

_DATA_FOLDER = "data"


class Machine:
    def __init__(self, world, node_id, settings):
        self._world, self.node_id = world, node_id
        self.disk = Disk(world.random)
        self.disk.before_change = self._count_down
        own = {
            "broker.id": node_id,
            "log.dirs": f"{ROOT}/{_DATA_FOLDER}",
            "listeners": f"PLAINTEXT://127.0.0.1:{node_id}",
        }
        self._settings = BrokerSettings({key: str(text) for key, text in (settings | own).items()})
        # With ZooKeeper named, a repair reads the simulated store and looks for no file.
        on_zookeeper = settings | own | {"zookeeper.connect": "127.0.0.1:1"}
        self._repair_settings = BrokerSettings({k: str(text) for k, text in on_zookeeper.items()})
        self.needs_repair = False
        self.boot_count = self.start_count = 0
        self.process = self.stop = self.platform = None
        self.broker = None
        """The last one that got as far as joining."""
        self._services = None
        """Set while the broker listens."""
        self._answers = {}
        self._down_until = 0
        self.fuse = None
        """After how many more changes to the disk something is to happen, and what."""

    @property
    def is_serving(self):
        return self._services is not None

    @property
    def data_folder(self):
        return self.disk.root.get(_DATA_FOLDER, {})

    @property
    def saved_mark(self):
        """The one that a power cut would leave."""
        file = self.data_folder.get(journal.FILE_NAME)
        return int(file.stored.split()[1], 16) if file and not self._world.is_store_harmed else 0

    @property
    def knows_every_topic(self):
        file = self.data_folder.get(journal.FILE_NAME)
        return file and all(name.encode() in file.stored for name, _ in self._world.oracle.states)

    def remove_folder(self, name):
        """For good: no power cut brings it back."""
        self.disk.commit_names()
        return self.data_folder.pop(name, None) is not None

    def segments(self, partition):
        folder = self.disk.root[_DATA_FOLDER].get("{}-{}".format(*partition), {})
        return [folder[name] for name in sorted(folder) if name.endswith(".log")]

    def start(self):
        world = self._world
        if self.process is None and world.kernel.now >= self._down_until:
            world.note(f"Broker {self.node_id} starts.")
            self.disk.has_dropped_writes = False
            self.start_count += 1
            self.process, self.stop = world.kernel.new_process(self), trio.Event()
            self.platform = platform_of(self, world.random)
            world.kernel.spawn(self._run(self.stop), self.process, None, self._on_exit)

    async def _run(self, stop):
        open_store = self._world.store.open
        while self.needs_repair:
            findings = await survey(Site(self._repair_settings, self.platform, open_store))
            for finding in findings:
                self._world.note(f"Broker {self.node_id} is repaired: {finding.description}")
                self._world.reach("repair")
                self._world.oracle.ahead_of_store.discard(self.node_id)
                await finding.fix()
            self.needs_repair = bool(findings)
        await run_broker(
            self._settings,
            stop,
            self._on_started,
            platform=self.platform,
            open_store=open_store,
            dial=self._world.network.dial,
            bind=lambda _: contextlib.nullcontext([]),
        )

    def kill(self, down_s):
        world = self._world
        if self.process is not None:
            world.kernel.kill(self.process)
            for session in list(world.store.sessions) if world.plan.notices_kills else ():
                if session.process is self.process:
                    world.store.expire(session)
        self.process = self._services = None
        while self._answers:
            self._answers.popitem()[0](None)
        self._down_until = max(self._down_until, world.kernel.now + down_s)
        world.kernel.call_at(self._down_until, self.start)

    def accept(self):
        return Served(self._world, self._services, self._answers)

    def _on_started(self, started):
        self.broker, self._services = started.broker, started.services
        started.broker.nursery.start_soon(self._listen)
        if not self._world.plan.notices_kills:  # As on ZooKeeper.
            started.broker.nursery.start_soon(started.broker.producer_ids.keep_reserve)

    async def _listen(self):
        try:
            await trio.sleep_forever()
        finally:
            if self._world.kernel.task.process is self.process:
                self._services = None

    def _on_exit(self, task, error):
        self._world.note(f"Broker {self.node_id} exits with {error!r}.")
        if error is not None:
            group = BaseExceptionGroup(f"Broker {self.node_id} crashed", [error])
            if (unexpected := group.split(lambda each: self._is_excusable(each))[1]) is not None:
                raise unexpected
        self.kill(self._world.random.uniform(0.1, 1))

    def _is_excusable(self, error):
        if self._world.needs_operator and "`ottla repair" in str(error):
            self.needs_repair = True
            return True
        if self.needs_repair and isinstance(error, RefusedError):
            return True  # Another broker's repair has taken the controller's place.
        if isinstance(error, DataFolderError):
            return "Stopped without a checkpoint" in str(error)
        is_running = self.broker is not None and self.broker.nursery.process is self.process
        if isinstance(error, SyncFailedError):
            self._world.reach("exit for a failed sync")
            return True
        is_disk = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EIO)
        is_store = isinstance(error, SessionLostError | StoreUnavailableError)
        # A broker may refuse to start or fail to stop, but must not end for these in between.
        return (is_disk or is_store) and (not is_running or self.stop.is_set())

    def _count_down(self):
        if self.fuse is not None:
            count, action = self.fuse
            self.fuse = (count - 1, action) if count else None
            if not count:
                action()
                raise kernel.Halt
