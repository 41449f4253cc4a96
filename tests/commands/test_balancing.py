import random
from collections import Counter

from ottla._client.balancing import balance
from ottla._client.client import TopicPartition


def spread(counts, brokers):
    return max(counts[each] for each in brokers) - min(counts[each] for each in brokers)


def test_any_layout_becomes_even_and_then_stays():
    for seed in range(300):
        chance = random.Random(seed)
        brokers = dict.fromkeys(chance.sample(range(8), chance.randint(3, 6)))
        factor = chance.randint(1, 3)
        current = {
            TopicPartition("t", index): chance.sample(range(5), factor)
            for index in range(chance.randint(1, 40))
        }
        after = current | balance(current, brokers)
        assert all(len(set(each) & set(brokers)) == len(each) == factor for each in after.values())
        assert spread(Counter(b for each in after.values() for b in each), brokers) <= 1, seed
        assert spread(Counter(each[0] for each in after.values()), brokers) <= 1, seed
        assert balance(after, brokers) == {}, seed


def test_new_broker_gets_its_share_and_nothing_else_is_copied():
    current = {TopicPartition("t", n): [n % 3, (n + 1) % 3] for n in range(12)}
    changes = balance(current, dict.fromkeys(range(4)))
    assert [b for name in changes for b in changes[name] if b not in current[name]] == [3] * 6


def test_partition_stays_on_both_racks():
    racks = {1: "east", 2: "west", 3: "west", 4: "west"}
    current = {TopicPartition("t", n): [1, 2] for n in range(6)}
    after = current | balance(current, racks)
    assert Counter(b for each in after.values() for b in each) == {1: 6, 2: 2, 3: 2, 4: 2}


def test_fewer_replicas_keep_as_many_racks_as_they_can():
    racks = {1: "east", 2: "east", 3: "west", 4: "west"}
    current = {
        TopicPartition("t", n): each for n, each in enumerate([[1, 2, 3], [3, 4, 1], [2, 1, 4]])
    }
    for replicas in balance(current, racks, 2).values():
        assert sorted(racks[broker] for broker in replicas) == ["east", "west"]
