"""What ottla's defaults cost: syncing before it acknowledges, and checking what it reads."""

import contextlib

from benchmarks import systems
from benchmarks.clients import CLIENTS
from benchmarks.report import Row
from benchmarks.throughput import run_workload
from benchmarks.workloads import WORKLOADS

_SYNCING, _CHECKING = ("syncing", "caching"), ("checked", "recent")


def measure_syncing(run):
    def measure_once(name):
        results = [
            run_workload(brokers[name], clients[each.client], each, each.records_in(run))
            for each in workloads
        ]
        return [result["produce"].records_per_s / 1000 for result in results]

    workloads = _named("java", "prebuilt-1k")
    rows = [
        Row(f"Produce: {w.title}", "1,000 records/s", 0, contenders=_SYNCING) for w in workloads
    ]
    with contextlib.ExitStack() as stack:
        clients, brokers = _clients(stack, run), {}
        for name in _SYNCING:
            settings = {"write.caching": name == "caching"}
            broker = systems.new_broker("ottla", run.folder / name, settings)
            brokers[name] = stack.enter_context(systems.running(broker))
        return run.compare(rows, measure_once, _SYNCING)


def measure_checking(run):
    def cpu_s_per_gb(name, workload):
        client, records = clients[workload.client], workload.records_in(run)
        systems.create_topic(broker, "read", workload.partitions)
        client.produce(broker, "read", workload, records)
        if name == "checked":
            broker.stop()
            broker.start()  # The records stay in the page cache, but it has not written them.
        cpu_s = systems.cpu_s(broker)
        client.consume(broker, "read", workload, records)
        cpu_s = systems.cpu_s(broker) - cpu_s
        systems.delete_topic(broker, "read")
        return cpu_s / (records * workload.record_bytes / 1e9)

    workloads = _named("java", "prebuilt-1k")
    rows = [Row(f"Consume: {w.title}", "broker CPU s/GB", contenders=_CHECKING) for w in workloads]
    with contextlib.ExitStack() as stack:
        clients, unscrubbed = _clients(stack, run), {"log.scrub.bytes.per.second": 0}
        broker = systems.new_broker("ottla", run.folder / "ottla", unscrubbed)
        stack.enter_context(systems.running(broker))
        return run.compare(rows, lambda n: [cpu_s_per_gb(n, w) for w in workloads], _CHECKING)


def _named(*names):
    return [workload for workload in WORKLOADS if workload.name in names]


def _clients(stack, run):
    return {n: stack.enter_context(contextlib.closing(c(run.folder))) for n, c in CLIENTS.items()}
