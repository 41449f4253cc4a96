"""The soak's share group, which reads the ledger as a queue."""

import contextlib
import itertools
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from compat_tests.soak.clients import LEDGER, PARTITIONS, Client
from harness.histories import queues, share_requests
from harness.processes import spawn

GROUP, DEAD_LETTERS = "workers", "dlq.ledger"
SETTINGS = {
    "group.share.min.heartbeat.interval.ms": 500,
    "group.share.heartbeat.interval.ms": 500,
    "group.share.min.session.timeout.ms": 6000,
    "group.share.session.timeout.ms": 6000,
    "group.share.min.record.lock.duration.ms": 1000,
    "share.coordinator.state.topic.num.partitions": PARTITIONS,
}
_QUEUE = queues.Queue(
    [f"{LEDGER}-{index}" for index in range(PARTITIONS)],
    delivery_limit=4,
    lock_s=3,
    dead_letters=DEAD_LETTERS,
    retry_delay_s=0.2,
    hides_missed_fetches=True,
)


def set_up(cluster, history):
    config = {"errors.deadletterqueue.group.enable": "true"}
    cluster.create_topic(DEAD_LETTERS, PARTITIONS, config=config)
    copying = {"errors.deadletterqueue.copy.record.enable": True}
    [altered] = cluster.call(share_requests.settings_request(GROUP, _QUEUE, copying)).responses
    assert not altered.error_code, altered
    history.add(_QUEUE)


def has_no_lag(cluster):
    response = cluster.call(share_requests.lag_request(GROUP), via=cluster.coordinator_id(GROUP))
    return share_requests.lags_in(response) == dict.fromkeys(_QUEUE.partitions, 0)


class Worker(Client):
    """Runs one worker's process after another. Most are killed, with whatever they hold."""

    def __init__(self, number, progress, *arguments):
        super().__init__(f"worker-{number}", *arguments)
        self.progress = progress
        """Shared by the group, as any worker may have any partition."""
        self.kill_count = 0
        self._origin = time.monotonic() - self._history.now()

    def _run(self):
        # librdkafka hangs up after that timeout, which would end locks without a word.
        settings = {k: v for k, v in self._settings.items() if k != "socket.timeout.ms"}
        for life in itertools.count():
            name = f"{self.name}.{life}"
            arguments = json.dumps([name, LEDGER, _QUEUE.lock_s, settings | {"group.id": GROUP}])
            command = [sys.executable, "-m", "compat_tests.soak.worker", arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with spawn(command, cwd=Path(__file__).parents[2], **pipes) as process:
                self._watch(name, process, self._random.uniform(5, 15 if life == 0 else 40))
            if self.stopping.is_set():
                return

    def _watch(self, name, process, life_s):
        listener = threading.Thread(target=self._listen, args=[process.stdout], daemon=True)
        listener.start()
        self.stopping.wait(life_s)
        assert process.poll() is None, f"{name} ended with status {process.returncode}."
        ending_at = self._history.now()
        if self.stopping.is_set() or self._random.random() < 0.25:
            process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        else:
            self.kill_count += 1
        process.kill()
        listener.join()
        self._history.add(queues.Disconnected(name, ending_at))

    def _listen(self, lines):
        for line in lines:
            at, kind, *fields = json.loads(line)
            event = getattr(queues, kind)(*fields)
            for moment in {"asked_at", "since"}.intersection(event._fields):
                event = event._replace(**{moment: getattr(event, moment) - self._origin})
            self._history.events.append((at - self._origin, event))
            if type(event) is queues.Answered and event.is_confirmed:
                self.progress[int(event.partition.rpartition("-")[2])] += 1
