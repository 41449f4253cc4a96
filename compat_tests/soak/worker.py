"""A confluent-kafka share consumer in a process of its own, so that it can be killed.

It prints each event before it acts on it, as a line of JSON: the machine's monotonic time, the
event's class and its fields. It ends when its standard input does.
"""

import json
import random
import select
import sys
import time

from confluent_kafka import AcknowledgeType, KafkaError, KafkaException, ShareConsumer

from harness.histories import history as events
from harness.histories import queues

_VERDICTS = {queues.ACCEPT: 40, queues.RELEASE: 8, queues.REJECT: 1}
_PATIENCE_S = 60


def report(event):
    print(json.dumps([time.monotonic(), type(event).__name__, *event]), flush=True)


def work(name, topic, lock_s, settings):
    choose = random.Random(name)
    with ShareConsumer(settings | {"share.acknowledgement.mode": "explicit"}) as consumer:
        consumer.subscribe([topic])
        # A fetch may outlast the poll that sent it, but none is sent between polls.
        asked_at = time.monotonic()
        while not select.select([sys.stdin], [], [], 0)[0]:
            if messages := _poll(consumer):
                for each in messages:
                    record_name = dict(each.headers())[events.NAME_HEADER].decode()
                    what = record_name, each.delivery_count(), asked_at
                    report(queues.Delivered(name, *_place(each), *what))
                time.sleep(lock_s * 1.2 if choose.random() < 0.02 else choose.uniform(0, 0.4))
                _answer(name, consumer, messages, choose, asked_at)
                asked_at = time.monotonic()


def _poll(consumer):
    try:
        messages = list(consumer.poll(0.2))
    except KafkaException as error:
        if error.args[0].fatal():
            raise
        return []
    for each in messages:
        if each.error():
            raise KafkaException(each.error())
    return messages


def _answer(name, consumer, messages, choose, asked_at):
    for each in messages:
        [verdict] = choose.choices(list(_VERDICTS), list(_VERDICTS.values()))
        report(queues.Answering(name, *_place(each), verdict))
        consumer.acknowledge(each, AcknowledgeType[verdict.upper()])
    errors = {key.partition: error for key, error in consumer.commit_sync(_PATIENCE_S).items()}
    for each in messages:
        error = errors[each.partition()]
        if error is None or error.args[0].code() == KafkaError.INVALID_RECORD_STATE:
            report(queues.Answered(name, *_place(each), error is None))
        else:
            report(queues.Disconnected(name, asked_at))


def _place(message):
    return f"{message.topic()}-{message.partition()}", message.offset()


if __name__ == "__main__":
    work(*json.loads(sys.argv[1]))
