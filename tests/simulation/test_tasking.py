"""Each scenario runs on trio and on the simulator's kernel, and must go the same way."""

import math
import random

import pytest
import trio
import trio.testing

from tests.simulation import kernel, tasking


def on_trio(main):
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def on_the_kernel(main):
    with pytest.MonkeyPatch.context() as patch:
        tasking.install(patch)
        kernel.Kernel(random.Random(0)).run(main)


async def timeouts(note):
    with trio.move_on_after(5) as outer:
        with trio.move_on_after(1) as inner:
            await trio.sleep(2)
        note(inner.cancelled_caught)
        with trio.move_on_after(9) as inner:
            await trio.sleep_forever()
        note("not reached")
    note((inner.cancelled_caught, outer.cancelled_caught))
    with pytest.raises(trio.TooSlowError), trio.fail_after(1):
        await trio.Event().wait()
    with trio.move_on_at(0) as passed:
        await trio.lowlevel.checkpoint_if_cancelled()
    note(passed.cancelled_caught)


async def shields(note):
    with trio.move_on_after(1) as outer:
        with trio.CancelScope(shield=True):
            await trio.sleep(3)
        note("shielded")
        event = trio.Event()
        event.set()
        await event.wait()
        note("not reached")
    note(outer.cancelled_caught)
    with trio.CancelScope() as outer, trio.CancelScope() as inner:
        inner.cancel()
        outer.cancel()
        await trio.sleep(0)
    note((inner.cancelled_caught, outer.cancelled_caught))


async def nurseries(note):
    async def fail():
        await trio.sleep(1)
        raise KeyError

    async def linger():
        try:
            async with trio.open_nursery() as inner:
                inner.start_soon(trio.sleep_forever)
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(2)
            note("cleaned up")

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail)
            nursery.start_soon(linger)
            await trio.sleep_forever()
    except* KeyError as group:
        note(len(group.exceptions))
    with pytest.raises(RuntimeError):
        nursery.start_soon(fail)
    with trio.move_on_after(1) as scope:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(linger)
        note("not reached")
    note(scope.cancelled_caught)


async def locks_and_channels(note):
    lock, (sender, receiver) = trio.Lock(), trio.open_memory_channel[int](math.inf)

    async def hold(number, patience_s):
        await trio.sleep(number)
        with trio.move_on_after(patience_s):
            async with lock:
                await trio.sleep(10)
                sender.send_nowait(number)

    async with trio.open_nursery() as nursery:
        for number, patience_s in enumerate([99, 2, 99, 99]):
            nursery.start_soon(hold, number, patience_s)
        for _ in range(3):
            note(await receiver.receive())


@pytest.mark.parametrize("scenario", [timeouts, shields, nurseries, locks_and_channels])
def test_the_kernel_behaves_as_trio_does(scenario):
    def story(run):
        notes = []

        async def main():
            await scenario(lambda what: notes.append((round(trio.current_time(), 2), what)))

        run(main)
        return notes

    assert story(on_the_kernel) == story(on_trio) != []
