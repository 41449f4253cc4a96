"""The example alerts fire on what a real broker exports, and each has its advice."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness.brokers import HOST, OttlaBroker
from harness.groups.client import Group
from harness.ports import reserve_port
from harness.requests.batches import build
from harness.requests.client import Client
from harness.waiting import wait_until
from ottla.registry.client import basic_login
from ottla.testing._issuer import Issuer
from tests.console.rig import Site

ROOT = Path(__file__).parents[2]
RULES = ROOT / "examples" / "alerts" / "ottla.rules.yml"
ALERTS = re.findall(r"alert: (\w+)", RULES.read_text())
HEALTHY = {
    "up": "1x90",
    "ottla_store_connected": "1x90",
    "ottla_controller": "1x90",
    "ottla_controller_epoch": "1x90",
    "ottla_offline_partitions": "0x90",
    "ottla_under_min_isr_partitions": "0x90",
    "ottla_under_replicated_partitions": "0x90",
    "ottla_damaged_replicas": "0x90",
    "ottla_disk_full": "0x90",
    "ottla_disk_bytes": "1000x90",
    "ottla_disk_free_bytes": "300x90",
    "ottla_certificate_expiry_timestamp_seconds": "9000000x90",
    "ottla_certificate_reload_failed": "0x90",
    "ottla_group_lag_seconds": "5x90",
    "ottla_group_lag_unknown_partitions": "0x90",
    "ottla_group_lag_known": "1x90",
    'ottla_group_info{state="Stable"}': "1x90",
    'ottla_records_in_total{topic="jobs"}': "0+1x90",
    'ottla_records_in_total{topic="dlq.jobs"}': "7x90",
    "process_open_fds": "100x90",
    "process_max_fds": "1000x90",
}
"""A value each minute, in promtool's notation."""
TROUBLES = {
    "OttlaBrokerDown": {"up": "0x90"},
    "OttlaNoBrokerIsScraped": {"up": "1"},
    "OttlaStoreLost": {"ottla_store_connected": "0x90"},
    "OttlaNoSingleController": {"ottla_controller": "0x90"},
    "OttlaControllerKeepsChanging": {"ottla_controller_epoch": "1+1x90"},
    "OttlaPartitionsOffline": {"ottla_offline_partitions": "1x90"},
    "OttlaWritesRefused": {"ottla_under_min_isr_partitions": "1x90"},
    "OttlaUnderReplicated": {"ottla_under_replicated_partitions": "1x90"},
    "OttlaReplicaDamaged": {"ottla_damaged_replicas": "1x90"},
    "OttlaDiskFull": {"ottla_disk_full": "1x90"},
    "OttlaDiskNearlyFull": {"ottla_disk_free_bytes": "50x90"},
    "OttlaDiskFillingUp": {"ottla_disk_free_bytes": "300-1x90"},
    "OttlaCertificateExpiring": {"ottla_certificate_expiry_timestamp_seconds": "86400x90"},
    "OttlaCertificateRefused": {"ottla_certificate_reload_failed": "1x90"},
    "OttlaGroupBehind": {"ottla_group_lag_seconds": "900x90"},
    "OttlaGroupLagUnknown": {"ottla_group_lag_known": "0x90"},
    "OttlaStreamsGroupNotReady": {'ottla_group_info{state="NotReady"}': "1x90"},
    "OttlaDeadLetters": {'ottla_records_in_total{topic="dlq.jobs"}': "0+1x90"},
    "OttlaOpenFilesRunningOut": {"process_open_fds": "900x90"},
}


def scraped_from_one(series):
    name, _, labels = series.partition("{")
    return f'{name}{{job="ottla",instance="one"{"," + labels if labels else "}"}'


def test_each_alert_has_its_advice():
    assert re.findall(r"^\| `(Ottla\w+)`", (ROOT / "docs/alerts.md").read_text(), re.M) == ALERTS


@pytest.mark.promtool
def test_each_trouble_fires_its_own_alert_and_health_fires_none(tmp_path):
    assert list(TROUBLES) == ALERTS

    def case(alert, changes):
        series = [
            {"series": scraped_from_one(name), "values": values}
            for name, values in (HEALTHY | changes).items()
        ]
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "1h",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}

    cases = [case(*each) for each in [(None, {}), *TROUBLES.items()]]
    (path := tmp_path / "cases.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": cases})
    )
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", path], check=True)


@pytest.mark.linux_x86
def test_every_metric_and_label_that_they_name_is_exported(tmp_path):
    issuer = Issuer(tmp_path / "secrets")
    settings = {"ssl.keystore.location": issuer.key_store("CN=broker")}
    settings |= {"client.users": "admin", "client.passwords": "secret"}
    site = Site(broker := OttlaBroker(tmp_path, settings))
    broker.add_listener(f"SSL://{HOST}:{reserve_port()}")
    broker.add_listener(f"SASL_PLAINTEXT://{HOST}:{reserve_port()}")
    with broker, Client(broker.address) as client, closing(Group(broker, "group")) as group:
        client.append(topic := client.new_topic(), build())
        group.commit(topic.name, {0: 0})

        def scraped():
            text = site.request("/metrics", Authorization=basic_login("admin", "secret")).text
            return "ottla_group_lag_seconds{" in text and text

        text = wait_until(scraped, "the metrics", 90)
    for rule in RULES.read_text().split("- alert:")[1:]:
        labels = {"job", "instance"}
        for name in re.findall(r"\b(?:ottla|process)_\w+", rule):
            sample = re.search(rf"^{name}[ {{].*", text, re.M)
            assert sample, name
            labels.update(re.findall(r'(\w+)="', sample[0]))
        grouped = " ".join(re.findall(r"by \((.*?)\)", rule)).replace(",", " ").split()
        assert labels >= {*re.findall(r"\$labels\.(\w+)", rule), *grouped}, rule
