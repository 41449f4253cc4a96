"""Looks for damage in this broker's replicas, and has it mended from the other replicas.

Meanwhile a damaged replica goes on copying, but stays out of the ISR, and so does not lead, unless
it is the last one there.
"""

import contextlib
import logging
import random
from collections.abc import Callable

import trio

from ottla.broker.log.doubt import settle_doubt
from ottla.broker.log.files import DamagedLogError, LogFile
from ottla.broker.log.mending import NO_COPY_FILE_NAME, Mending, OvertakenError
from ottla.broker.log.scrubbing import scrub
from ottla.broker.replication.copies import NoSoundCopyError, copy_from_others, first_copy
from ottla.broker.replication.host import Host
from ottla.broker.replication.partition import Partition

logger = logging.getLogger(__name__)

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 5
# However much there is to check, the disk is left alone for most of the time.
_REST_FACTOR = 10


async def heal(host: Host, partition: Partition, on_change: Callable[[Partition], None]) -> None:
    """Until the log is sound or gone. `on_change` is called at the start, and at the end."""
    on_change(partition)
    healing, retry_s = _Healing(host, partition), _FIRST_RETRY_S
    while partition.log.is_damaged and not partition.durability.is_closed:
        if await healing.step():
            retry_s = _FIRST_RETRY_S
        else:
            await trio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
    partition.is_healing = partition.lacks_sound_copy = False
    partition.wake()
    if not partition.durability.is_closed:
        logger.info("%s is sound again.", partition)
        _note_lack(partition, False)
        partition.flusher.checkpoint_soon()
        on_change(partition)


class _Healing:
    def __init__(self, host: Host, partition: Partition) -> None:
        self._host, self._partition = host, partition
        self._waiting: list[Mending] = []
        """Their holes are known, and no copy has been found yet."""

    async def step(self) -> bool:
        """Returns whether it got anywhere."""
        partition, log = self._partition, self._partition.log
        try:
            if not log.damage:
                await settle_doubt(log, partition.durability)
                return True
            await self._find_holes()
            return any([await self._mend(mending) for mending in list(self._waiting)])
        except DamagedLogError as error:
            partition.on_damage(error)
        except OSError as error:
            partition.storage_error(error)
        except OvertakenError:
            pass
        self._waiting.clear()
        return False

    async def _find_holes(self) -> None:
        log, durability = self._partition.log, self._partition.durability
        self._waiting = [mending for mending in self._waiting if mending.segment in log.damage]
        known = {mending.segment for mending in self._waiting}
        for segment in [segment for segment in log.damage if segment not in known]:
            mending = Mending(self._host.logs, log, durability, segment)
            await mending.find_holes()
            self._waiting.append(mending)

    async def _mend(self, mending: Mending) -> bool:
        host, partition = self._host, self._partition
        try:
            # Before a whole segment is copied in vain.
            for wanted in [each for hole in mending.holes for each in mending.wanted_for(hole)]:
                await first_copy(host, partition, wanted)
            if partition.log.is_being_cleaned:
                return False
            await mending.replace(lambda _, wanted: copy_from_others(host, partition, wanted))
        except NoSoundCopyError as error:
            self._on_no_copy(error)
            return False
        return True

    def _on_no_copy(self, error: NoSoundCopyError) -> None:
        partition = self._partition
        _note_lack(partition, error.have_all_answered and len(partition.state.replicas) > 1)
        if not partition.lacks_sound_copy:
            partition.lacks_sound_copy = True
            partition.wake()
            logger.error(
                "No replica that is up has a sound copy of %s of %s, so readers stop there. "
                "Start one that has, or stop this broker and run `ottla repair` to give them up.",
                *(error, partition),
            )


def _note_lack(partition: Partition, is_lacking: bool) -> None:
    """For `ottla repair`, which gives up nothing that might still be had."""
    file = LogFile(partition.log.folder, NO_COPY_FILE_NAME)
    with contextlib.suppress(OSError):
        if is_lacking:
            file.create()
            file.close()
        else:
            file.path.unlink()


async def scrub_regularly(host: Host, partitions: Callable[[], list[Partition]]) -> None:
    def bytes_per_s() -> float:
        return host.settings.log_scrub_bytes_per_second

    await trio.sleep(host.settings.log_initial_task_delay_ms / 1000)
    while True:
        began = trio.current_time()
        waiting = [each for each in partitions() if each.log.is_on_disk]
        random.shuffle(waiting)  # Or a broker that restarts often would check only the first few.
        for partition in waiting:
            log, durability = partition.log, partition.durability
            if bytes_per_s() and not (log.is_damaged or durability.is_closed):
                await scrub(log, durability, partition.on_damage, bytes_per_s)
        ended = trio.current_time()
        await trio.sleep((ended - began) * _REST_FACTOR)
        await trio.sleep_until(ended + host.settings.log_scrub_interval_ms / 1000)
