"""A bit that flips in any file of a partition's folder."""

from ottla.protocol.records.batch import HEADER_BYTES, split_batches
from tests.simulation.disk import File


def choose_flip(world, machine):
    choose = world.random
    name = choose.choice(list(world.oracle.states))
    folder = machine.data_folder.get("{}-{}".format(*name), {})
    names = [each for each in sorted(folder) if type(folder[each]) is File and folder[each].data]
    names = [each for each in names if each != "partition.metadata"]  # That has its own fault.
    if not names:
        return None
    segments = [each for each in names if each.endswith(".log")]
    file_name = choose.choice(choose.choice([names, segments or names]))
    file = folder[file_name]
    if not file_name.endswith(".log"):
        return Flip(world, machine, name, file_name, choose.randrange(len(file.data)), None)
    position, batches = 0, []
    for batch, header in split_batches(memoryview(file.stored)):
        batches.append((position, header))
        position += len(batch)
    if not batches:
        return None
    position, header = choose.choice(batches)
    position += choose.randrange(choose.choice([17, HEADER_BYTES, header.size]))
    return Flip(world, machine, name, file_name, position, header)


class Flip:
    def __init__(self, world, machine, name, file_name, position, header):
        self._world, self.machine, self._name = world, machine, name
        self._file_name, self._position, self._header = file_name, position, header
        self._file = self._file_now()
        self._before = bytes(self._file.data[: position + 1])

    def can_happen(self):
        """To a record only if it can be had elsewhere. Other files can always be made anew."""
        if self._file_now() is not self._file or not self._file.data.startswith(self._before):
            return False
        if self._header is None:
            return True
        oracle = self._world.oracle
        others = set(oracle.states[self._name].isr) - {self.machine.node_id}
        return oracle.is_committed(self._name, self._header) and any(
            header.next_offset >= self._header.next_offset
            for node_id in sorted(others)
            if self._world.machines[node_id].data_folder
            for file in self._world.machines[node_id].segments(self._name)
            for _, header in split_batches(memoryview(file.stored))
        )

    def happen(self):
        world, file, position = self._world, self._file, self._position
        mask = 1 << world.random.randrange(8)
        file.data[position] ^= mask
        if position < len(file.stored):
            stored = bytearray(file.stored)
            stored[position] ^= mask
            file.stored = bytes(stored)
        self._after = bytes(file.data[: position + 1])
        world.flips.append(self)
        world.reach(f"flipped bit in {self._file_name.lstrip('0123456789')}")
        world.note(f"Byte {position} of {self._name} {self._file_name} flips by {mask}.")

    def is_on_disk(self):
        return self._file_now() is self._file and self._file.data.startswith(self._after)

    def is_there(self):
        """Also not in a record that has been deleted since."""
        is_same = self.is_on_disk()
        if not (is_same and self._header and self.machine.broker):
            return is_same
        log, _ = self.machine.broker.logs.logs.get(self._name, (None, None))
        return log is None or log.start_offset < self._header.next_offset

    def undo_if_deleted(self):
        """Nothing heals a record below the log's start, but its segment must still be parsed."""
        if self._header and not self.is_there() and self._file.data.startswith(self._after):
            self._file.data[self._position] = self._before[-1]

    def is_in_a_record(self):
        return self._header is not None and self.is_there()

    def _file_now(self):
        return self.machine.data_folder.get("{}-{}".format(*self._name), {}).get(self._file_name)
