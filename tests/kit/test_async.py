import asyncio
import inspect
import time

import pytest
import trio
from aiokafka import AIOKafkaProducer

from ottla.testing import Cluster


def test_an_awaited_wait_lets_an_aiokafka_producer_run(kafka_session_broker, kafka_topic):
    kit = kafka_session_broker

    async def main():
        async with AIOKafkaProducer(bootstrap_servers=kit.bootstrap_servers) as producer:
            fault = kit.inject("Produce", error="NOT_LEADER_OR_FOLLOWER")
            await producer.send(kafka_topic, b"x")
            with pytest.raises(TimeoutError, match=r"blocked the event loop: await .*\.aio"):
                kit.wait_for_records(kafka_topic, timeout_s=0.1)
            await fault.aio.wait()
            return await kit.aio.wait_for_records(kafka_topic)

    assert [record.value for record in asyncio.run(main())] == [b"x"]


async def test_waits_work_under_trio(kafka_session_broker, kafka_topic):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(kafka_session_broker.aio.seed, kafka_topic, ["x"])
        [record] = await kafka_session_broker.aio.wait_for_records(kafka_topic)
    assert record.value == b"x"
    with pytest.raises(TimeoutError, match=r"it has 1\.$"):
        await kafka_session_broker.aio.wait_for_records(kafka_topic, 2, timeout_s=0)


def test_a_cancelled_wait_leaves_no_thread_for_the_loop_to_wait_for(
    kafka_session_broker, kafka_topic
):
    waiting = kafka_session_broker.aio.wait_for_records(kafka_topic, timeout_s=200)
    began = time.monotonic()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(waiting, 0.1))
    assert time.monotonic() - began < 100


def test_every_method_that_can_block_can_be_awaited():
    methods = {name for name, _ in inspect.getmembers(Cluster, inspect.isfunction)}
    instant = {"address", "log", "client_settings", "token", "inject", "requests"}
    assert set(vars(Cluster().aio)) == {name for name in methods if name[0] != "_"} - instant
