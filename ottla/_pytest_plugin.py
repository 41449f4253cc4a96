"""Fixtures and marks. Every pytest run loads this, so it imports the kit only when one is used."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ottla.testing import Cluster

# Not the stash or a new-style wrapper: this has to load in old releases of pytest too.
_CLUSTERS = "_ottla_clusters"
_SWEEP, _TIMER_SETTINGS, _TOPICS_CLUSTER = "_ottla_sweep", "_ottla_timer", "_ottla_topics_cluster"
_SHOWN_CHARACTERS = 10_000
_NO_FAULT = "none"
_OWN = ("kafka_broker", "kafka_cluster")
_SHARED = ("kafka_session_broker", "kafka_session_cluster")
_MARKS = (
    "kafka_config(settings): broker settings for kafka_broker and kafka_cluster",
    "kafka_security(protocol, users=()): secures kafka_broker and kafka_cluster",
    "kafka_faults(skip=(), client=None, limit=40, timeout_s=None, fixture=None): runs the test "
    "again under each fault that its Kafka requests make possible",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ottla").addoption(
        "--kafka-fault",
        metavar="FAULT",
        help="run kafka_faults tests under this fault only, such as Produce:1:lost-reply, "
        f"or under {_NO_FAULT}",
    )


def pytest_configure(config: pytest.Config) -> None:
    for line in _MARKS:
        config.addinivalue_line("markers", line)
    if (chosen := config.getoption("kafka_fault", None)) not in (None, _NO_FAULT):
        from ottla.testing._sweep.cases import Case

        try:
            Case.parse(chosen)
        except ValueError as error:
            raise pytest.UsageError(f"--kafka-fault: {error}") from None


@pytest.fixture
def kafka_broker(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of one new broker."""
    yield from _running(request, 1, **_marked_options(request.node))


@pytest.fixture
def kafka_cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of three new brokers."""
    yield from _running(request, 3, **_marked_options(request.node))


@pytest.fixture(scope="session")
def kafka_session_config() -> dict[str, Any]:
    """Override it to give settings to kafka_session_broker and kafka_session_cluster."""
    return {}


@pytest.fixture(scope="session")
def kafka_session_broker(
    request: pytest.FixtureRequest, kafka_session_config: dict[str, Any]
) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of one broker, which tests share."""
    yield from _running(request, 1, config=kafka_session_config)


@pytest.fixture(scope="session")
def kafka_session_cluster(
    request: pytest.FixtureRequest, kafka_session_config: dict[str, Any]
) -> Iterator[Cluster]:
    """An ottla.testing.Cluster of three brokers, which tests share."""
    yield from _running(request, 3, config=kafka_session_config)


@pytest.fixture
def kafka_topic(request: pytest.FixtureRequest) -> str:
    """The name of a new topic on the test's cluster, which by default is kafka_session_broker."""
    for name in set(request.fixturenames).intersection(_OWN):
        request.getfixturevalue(name)
    clusters = _clusters_of(request.node)
    if len(clusters) > 1:
        message = f"kafka_topic could be on {' or '.join(clusters)}. Call create_topic() on one."
        pytest.fail(message, pytrace=False)
    if not clusters:
        _refuse_idle_marks(request.node, _SHARED[0])
        clusters = {_SHARED[0]: request.getfixturevalue(_SHARED[0])}
    [cluster] = clusters.values()
    setattr(request.node, _TOPICS_CLUSTER, cluster)
    return cluster.create_topic(partitions=-1)


def _clusters_of(item: pytest.Item) -> dict[str, Cluster]:
    """The running clusters that the test's fixtures have given it so far, by fixture."""
    from ottla.testing import Cluster

    given = {**(getattr(item, "funcargs", None) or {}), **getattr(item, _CLUSTERS, {})}
    if not any(isinstance(each, Cluster) for each in given.values()):
        given[_SHARED[0]] = getattr(item, _TOPICS_CLUSTER, None)
    # A fixture may hand on the cluster of another.
    names = {each: name for name, each in given.items() if isinstance(each, Cluster)}
    return {name: cluster for cluster, name in names.items() if cluster._open_folder}


def _running(request: pytest.FixtureRequest, brokers: int, **options: Any) -> Iterator[Cluster]:
    from ottla.testing import Cluster

    with Cluster(brokers, **options) as cluster:
        running = vars(request.node).setdefault(_CLUSTERS, {})
        running[request.fixturename] = cluster
        yield cluster
        del running[request.fixturename]


def _marked_options(item: pytest.Item) -> dict[str, Any]:
    # Called with a mark's arguments, these refuse what the mark does not take.
    def kafka_config(settings: Any = ()) -> dict[str, Any]:
        return dict(settings)

    def kafka_security(protocol: str, users: Iterable[str] = ()) -> dict[str, Any]:
        return {"security": protocol, "users": users}

    config: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("kafka_config"))):  # The nearest wins.
        config |= kafka_config(*mark.args, **mark.kwargs)
    secured = item.get_closest_marker("kafka_security")
    return {"config": config} | (kafka_security(*secured.args, **secured.kwargs) if secured else {})


def _refuse_idle_marks(item: pytest.Item, shared: str) -> None:
    for mark in filter(item.get_closest_marker, ("kafka_config", "kafka_security")):
        pytest.fail(
            f"{mark} cannot change {shared}, which tests share. Use kafka_broker or "
            "kafka_cluster, or give settings in a fixture named kafka_session_config.",
            pytrace=False,
        )


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Runs after marks have skipped the test, and before its fixtures are set up."""
    names = set(getattr(item, "fixturenames", ()))
    if names.isdisjoint(_OWN):
        for name in names.intersection(_SHARED):
            _refuse_idle_marks(item, name)
    for cluster in getattr(item.session, _CLUSTERS, {}).values():
        cluster._begin_test()


def pytest_runtest_call(item: pytest.Item) -> None:
    cluster = getattr(item, _TOPICS_CLUSTER, None)
    if cluster and cluster not in (clusters := _clusters_of(item)).values():
        late = " or ".join(clusters)
        message = f"kafka_topic was made before {late} was there. Name it after {late}."
        pytest.fail(message, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not (isinstance(item, pytest.Function) and item.get_closest_marker("kafka_faults")):
        return None
    if item.config.getoption("kafka_fault") == _NO_FAULT or item.config.getoption("setuponly", 0):
        return None
    from ottla.testing._sweep.runs import Sweep

    sweep = Sweep(item, nextitem, lambda: _clusters_of(item), getattr(item, _TIMER_SETTINGS, None))
    setattr(item, _SWEEP, sweep)
    sweep.run()
    delattr(item, _SWEEP)
    return True


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item, settings: object) -> None:
    setattr(item, _TIMER_SETTINGS, settings)


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not session.exitstatus and _has_chosen_in_vain(reporter):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if swept := _swept(terminalreporter):
        terminalreporter.section("kafka_faults")
    for report in sorted(swept, key=lambda each: each.nodeid):
        terminalreporter.line(f"{report.nodeid}: {report.kafka_faults}")
    if _has_chosen_in_vain(terminalreporter):
        terminalreporter.line("No test that passed was struck by --kafka-fault.", red=True)


def _swept(reporter: Any) -> list[Any]:
    return [each for each in reporter.getreports("passed") if "kafka_faults" in vars(each)]


def _has_chosen_in_vain(reporter: Any) -> bool:
    counts = [report.kafka_faults_struck for report in _swept(reporter)]
    return bool(reporter.config.getoption("kafka_fault") and counts and not any(counts))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if call.excinfo and (sweep := getattr(item, _SWEEP, None)):
        sweep.note_exception(call.excinfo)
    has_clusters = getattr(item, _CLUSTERS, None) or getattr(item.session, _CLUSTERS, None)
    for name, cluster in _clusters_of(item).items() if report.failed and has_clusters else ():
        for broker_id in cluster.broker_ids:
            text = cluster.log(broker_id)[-_SHOWN_CHARACTERS:]
            report.sections.append((f"Log of broker {broker_id} of {name}", text))
