"""The fixtures. Every pytest run loads this, so it imports the kit only when one is used."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ottla.testing import Cluster

# Not the stash or a new-style wrapper: this has to load in old releases of pytest too.
_CLUSTERS = "_ottla_clusters"
_SHOWN_CHARACTERS = 10_000


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "kafka_config(settings): broker settings for kafka_broker and kafka_cluster"
    )
    config.addinivalue_line(
        "markers", "kafka_security(protocol, users=()): secures kafka_broker and kafka_cluster"
    )


@pytest.fixture
def kafka_broker(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of one new broker."""
    yield from _cluster(request, 1)


@pytest.fixture
def kafka_cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of three new brokers."""
    yield from _cluster(request, 3)


def _cluster(request: pytest.FixtureRequest, brokers: int) -> Iterator[Cluster]:
    from ottla.testing import Cluster

    # The nearest mark wins.
    marks = reversed(list(request.node.iter_markers("kafka_config")))
    config = {name: value for mark in marks for name, value in dict(*mark.args).items()}
    secured = request.node.get_closest_marker("kafka_security")
    security = {"security": secured.args[0], **secured.kwargs} if secured else {}
    with Cluster(brokers, config, **security) as cluster:
        running = vars(request.node).setdefault(_CLUSTERS, [])
        running.append(entry := (request.fixturename, cluster))
        yield cluster
        running.remove(entry)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    for name, cluster in getattr(item, _CLUSTERS, ()) if report.failed else ():
        for broker_id in cluster.broker_ids:
            text = cluster.log(broker_id)[-_SHOWN_CHARACTERS:]
            report.sections.append((f"Log of broker {broker_id} of {name}", text))
