"""Who may take a backup, and who gets the users' keys with it."""

import pytest

from harness.commands import Ottla
from harness.secured import SecuredBroker

LACKS = "This backup lacks the keys of"


def has_keys(backup):
    return b"stored_key" in (backup / "manifest").read_bytes()


def test_on_an_open_broker_only_the_clusters_secret_gives_the_keys(site, tmp_path):
    site.ottla("users", "set", "alice", stdin=b"secret\n")
    assert f"{LACKS} 1 user" in site.ottla("backup", "--to", site.backup).errors
    assert not has_keys(site.backup)
    assert LACKS in Ottla()("restore", site.backup, "--data-dir", tmp_path / "other").errors

    asking = "backup", "--to", site.backup, "--data-dir"
    assert "has another" in site.ottla.fails(1, *asking, tmp_path / "other")
    assert not site.ottla(*asking, site.broker.data_dir).errors
    assert has_keys(site.backup)


@pytest.mark.long
def test_a_live_setting_that_describe_configs_hides_is_withheld_too(site):
    site.ottla("configs", "set", "--cluster", "metrics.plugin.token=hidden-value")
    assert "lacks the passwords" in site.ottla("backup", "--to", site.backup).errors
    assert b"hidden-value" not in (site.backup / "manifest").read_bytes()


@pytest.mark.long
def test_a_reader_of_everything_gets_no_keys_and_a_super_user_does(tmp_path):
    backup = tmp_path / "backup"
    with SecuredBroker(False, tmp_path, "SASL_PLAINTEXT", ["reader"]) as secured:

        def logged_in(user):
            settings = secured.security.client_settings(user, "SCRAM-SHA-256", "java")
            return Ottla(
                "-b", secured.bootstrap_servers, *(f"-X{k}={v}" for k, v in settings.items())
            )

        admin, reader = logged_in("admin"), logged_in("reader")
        admin("topics", "create", "orders")
        allow = "acls", "add", "--user", "reader", "--operation"
        assert "cluster authorization" in reader.fails(5, "backup", "--to", backup)
        admin(*allow, "describe,describe-configs", "--cluster")
        assert "Read on every topic" in reader.fails(5, "backup", "--to", backup)
        admin(*allow, "read,describe-configs", "--topic", "*")
        assert f"{LACKS} 2 users" in reader("backup", "--to", backup).errors
        assert not has_keys(backup)
        assert not admin("backup", "--to", backup).errors

        secured.broker.kill()
        secured.broker.wipe()
        del secured.broker.settings["sasl.scram.initial.users"]
        Ottla()("restore", backup, "--data-dir", secured.broker.data_dir)
        secured.broker.start()
        assert reader.records("orders") == []
        reader.fails(5, "topics", "delete", "orders", "--yes")


@pytest.mark.long
def test_a_subscription_to_clients_metrics_is_restored(site):
    site.ottla("configs", "set", "--client-metrics", "a/b", "metrics=*", "interval.ms=5000")
    site.back_up()
    restored = Ottla("-b", site.restore().bootstrap_servers)
    assert restored.json("configs", "list", "--client-metrics") == [
        {"name": "a/b", "metrics": "*", "interval.ms": "5000", "match": ""}
    ]
