"""What a broker keeps of its clients' metrics is bounded, and goes when they do."""

from ottla.broker.telemetry import instances as module
from ottla.broker.telemetry.instances import Instances, Value
from ottla.broker.telemetry.subscriptions import Selectors, Wanted

WANTED = Wanted(("*",), 100_000)


def meet(instances, name, now=0, user="ann", port="1"):
    return instances.meet(user, Selectors(name, "id", "lib", "1", "::1", port), WANTED, now)


def gauges(names):
    return dict.fromkeys(names, Value(1, is_counter=False, is_delta=False))


def test_known_series_keep_their_room_and_new_ones_get_what_is_freed():
    instances = Instances(max_series=3)
    first, second = meet(instances, "first"), meet(instances, "second")
    instances.record(first, gauges("ab"), 0)
    instances.record(second, gauges("cd"), 0)
    instances.record(first, gauges("xab"), 0)
    assert ([*first.values], [*second.values], instances.dropped_points) == (["a", "b"], ["c"], 2)
    meet(instances, "second", now=299)
    assert instances.current(now=300) == [second]
    instances.record(first, gauges("ab"), 0)
    instances.record(second, gauges("cde"), 0)
    assert [*second.values] == ["c", "d", "e"]


def test_a_sum_of_deltas_outlasts_a_push_that_leaves_it_out():
    instances = Instances(max_series=10)
    instance, delta = meet(instances, "one"), {"sum": Value(2, is_counter=True, is_delta=True)}
    for pushed in delta, gauges("a"), delta:
        instances.record(instance, pushed, 0)
    assert instance.values == {"sum": Value(4, is_counter=True, is_delta=True)}


def test_the_idlest_instance_makes_room_and_users_share_none(monkeypatch):
    monkeypatch.setattr(module, "MAX_INSTANCES", 2)
    instances = Instances(max_series=10)
    kept, _, _ = meet(instances, "kept"), meet(instances, "idle"), meet(instances, "kept")
    of_bob = meet(instances, "kept", user="bob")
    assert instances.current(now=0) == [kept, of_bob] and kept is not of_bob


def test_a_closed_clients_last_push_stays_for_a_minute():
    instances = Instances(max_series=10)
    instance = meet(instances, "one")
    instance.on_push(instance.subscription_id, 0, True, WANTED.interval_ms, now=0)
    assert (instances.current(now=59), instances.current(now=60)) == ([instance], [])


def test_a_client_that_reconnects_may_ask_again_at_once():
    instances = Instances(max_series=10)
    first = meet(instances, "one")
    first.on_ask(WANTED.interval_ms, now=0)
    assert meet(instances, "one", port="2") is first
    first.on_ask(WANTED.interval_ms, now=0)
