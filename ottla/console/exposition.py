"""The text that Prometheus scrapes."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ottla._client.client import by_topic
from ottla._client.groups import Group, total
from ottla._client.members import STREAMS, Tasks
from ottla.console.client_metrics import pushed_families

# Each is the snapshot's name for a figure, the metric's, and its help.
_OF_BROKER = [
    ("brokers", "brokers", "Live brokers that this one knows."),
    ("controller", "controller", "1 on the controller."),
    ("controller_epoch", "controller_epoch", "Rises with each election of a controller."),
    ("store_connected", "store_connected", "1 while the metadata store answers this broker."),
    ("leader_elections", "leader_elections_total", "Partitions that this broker took over."),
    ("isr_shrinks", "isr_shrinks_total", "Times that a partition led here lost in-sync replicas."),
    ("isr_expansions", "isr_expansions_total", "Times that one gained some."),
    ("disk_bytes", "disk_bytes", "Size of the data folder's file system."),
    ("disk_free_bytes", "disk_free_bytes", "Space that is left there."),
    ("disk_full", "disk_full", "1 while producers are refused for lack of space."),
    ("disk_reserve_bytes", "disk_reserve_bytes", "Space set aside for getting out of that."),
]
_OF_TOPIC = [
    ("records_in", "records_in_total", "Records that producers wrote."),
    ("bytes_in", "bytes_in_total", "Bytes of batches that producers wrote."),
    ("bytes_out", "bytes_out_total", "Bytes of batches sent to consumers."),
    ("replicated_bytes_out", "replicated_bytes_out_total", "Bytes of batches sent to followers."),
    ("log_bytes", "log_bytes", "Size of the replicas here."),
    ("replicas", "replicas", "Replicas here."),
    ("leaders", "leaders", "Partitions led here."),
    ("under_replicated", "under_replicated_partitions", "Led here, with a replica out of sync."),
    ("under_min_isr", "under_min_isr_partitions", "Led here, with too few in sync for acks=all."),
    ("damaged", "damaged_replicas", "Replicas here with damage that has not been healed."),
    ("offline", "offline_partitions", "Without a leader. Only the controller counts them."),
]
_OF_CLIENTS = [
    ("instances", "telemetry_instances", "Clients that have lately asked or pushed here."),
    ("dropped_points", "telemetry_dropped_points_total", "Pushed values that were over a limit."),
]
_OF_LISTENER = [
    ("expiry_s", "certificate_expiry_timestamp_seconds", "When the certificate in use ends."),
    ("is_refused", "certificate_reload_failed", "1 while new stores cannot be used."),
]


class _Scrape:
    def __init__(self, snapshot: dict[str, Any], groups: list[Group] | None) -> None:
        self._snapshot = snapshot
        self._groups = groups

    def collect(self) -> Iterator[Metric]:
        for key, name, about in _OF_BROKER:
            family = _family(name, about)
            family.add_metric([], self._snapshot[key])
            yield family
        for key, name, about in _OF_TOPIC:
            family = _family(name, about, "topic")
            for topic, figures in sorted(self._snapshot["topics"].items()):
                family.add_metric([topic], figures[key])
            yield family
        for key, name, about in _OF_LISTENER:
            family = _family(name, about, "listener")
            for listener, figures in self._snapshot["listeners"].items():
                family.add_metric([listener], figures[key])
            yield family
        for key, name, about in _OF_CLIENTS:
            family = _family(name, about)
            family.add_metric([], self._snapshot["clients"][key])
            yield family
        yield from pushed_families(self._snapshot["clients"]["pushed"])
        yield self._latencies()
        yield from self._lag()
        yield from self._kinds()

    def _latencies(self) -> Metric:
        about = "From reading a request until its reply is ready, with any wait that it asked for."
        family = HistogramMetricFamily("ottla_request_duration_seconds", about, labels=["api"])
        bounds = [*map(str, self._snapshot["latency_bounds_s"]), "+Inf"]
        for api, (counts, total_s) in sorted(self._snapshot["latencies"].items()):
            buckets = list(zip(bounds, itertools.accumulate(counts), strict=True))
            family.add_metric([api], buckets, total_s)
        return family

    def _lag(self) -> Iterator[Metric]:
        known = _family("group_lag_known", "0 if the groups could not be read in time.")
        known.add_metric([], int(self._groups is not None))
        members = _family("group_members", "Of the groups coordinated here.", "group")
        records = _family("group_lag_records", "Records yet to be read.", "group", "topic")
        seconds = _family("group_lag_seconds", "Age of the oldest of those.", "group", "topic")
        about = "Partitions that are offline, or have records but no commit."
        unknown = _family("group_lag_unknown_partitions", about, "group", "topic")
        for group in self._groups or ():
            members.add_metric([group.name], len(group.members))
            for topic, own in by_topic(group.partitions).items():
                labels, behind = [group.name, topic], total(own)
                unknown.add_metric(labels, sum(each.lag is None for each in own))
                # A figure that fell when a partition went offline would end an alert.
                is_offline = any(each.end_offset is None for each in own)
                if behind.lag is not None or (behind.lag_at_least and not is_offline):
                    records.add_metric(labels, behind.lag_at_least)
                    if behind.lag_seconds is not None:
                        seconds.add_metric(labels, behind.lag_seconds)
        yield from (known, members, records, seconds, unknown)

    def _kinds(self) -> Iterator[Metric]:
        info = _family("group_info", "1 for each group.", "group", "protocol", "state")
        tasks = _family("group_tasks", "Of a Streams group's members.", "group", "role")
        for group in self._groups or ():
            info.add_metric([group.name, group.protocol, group.state], 1)
            for role in Tasks._fields if group.protocol == STREAMS else ():
                count = sum(len(getattr(each.tasks, role)) for each in group.members)
                tasks.add_metric([group.name, role], count)
        yield from (info, tasks)


def _family(name: str, about: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"ottla_{name}", about, labels=labels)


def render(snapshot: dict[str, Any], groups: list[Group] | None) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Scrape(snapshot, groups))
    ProcessCollector(pid=os.getppid, registry=registry)
    return generate_latest(registry)
