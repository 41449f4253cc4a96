"""The console and the metrics of a broker with SASL_SSL and ACLs."""

import base64

import pytest

from harness.brokers import OttlaBroker
from harness.commands import Ottla
from harness.requests.telemetry import Pusher, metric
from harness.secured import SecuredBroker
from harness.waiting import wait_until
from tests.console.rig import Site

pytestmark = pytest.mark.xdist_group("console")
READS = [
    f"{view}?partition=0&offset=0&format=csv" for view in ("records", "tail", "record", "export")
]
VIEWS = ["session", "cluster", "groups", "topic?name=open", "transactions", "tree", *READS]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Ann may read `open` and its group, and see the cluster. Bob may only see `open`."""
    secured = SecuredBroker(False, tmp_path_factory.mktemp("secured"), "SASL_SSL", ["ann", "bob"])
    # Its other listener lets anyone in as a super user. The console must not go that way.
    broker, security = secured.broker, secured.security
    site = Site(broker, "-o", "console.actions=true")
    site.security, site.ottla = security, Ottla("-b", broker.bootstrap_servers)
    with broker:
        for topic in ("open", "secret"):
            site.ottla("produce", topic, stdin=f"in {topic}\n".encode())
            site.ottla("groups", "reset", f"{topic}-readers", "--topic", topic, "--to", 0)
        reading = "--topic", "open", "--group", "open-readers"
        site.ottla("acls", "add", "--user", "ann", "--operation", "read", *reading)
        site.ottla("acls", "add", "--user", "ann", "--operation", "describe", "--cluster")
        site.ottla("acls", "add", "--user", "bob", "--operation", "describe", "--topic", "open")
        wait_until(lambda: site.ottla.json("acls", "list", "--user", "bob"), "the ACLs")
        yield site


def basic(site, user, password=None):
    pair = f"{user}:{password or site.security.passwords[user]}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def log_in(site, user):
    cookie = site.request("/_console/login", "POST", **basic(site, user)).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    return {"Cookie": cookie.partition(";")[0]}


@pytest.mark.long
def test_only_health_is_told_without_a_login(site):
    for path in ["/metrics", *(f"/_console/{view}" for view in VIEWS)]:
        assert site.request(path, Cookie=f"ottla-{site.port}=guess").status == 401
    for wrong in (basic(site, "ann", "wrong"), basic(site, "", "x"), {"Authorization": "Basic é"}):
        assert site.request("/metrics", **wrong).status == 401
    assert [site.request(path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2


def test_user_sees_what_the_acls_allow(site):
    ann, bob = log_in(site, "ann"), log_in(site, "bob")
    assert [topic["name"] for topic in site.view("cluster", ann)["topics"]] == ["open"]
    assert [group["name"] for group in site.view("groups", ann)["groups"]] == ["open-readers"]
    assert site.view("records", ann, topic="open")["records"][0]["value"]["text"] == "in open"
    assert site.view("topic", bob, name="open")["settings"] is None
    assert site.view("groups", bob)["groups"] == []
    for view in READS:
        assert site.request(f"/_console/{view}&topic=secret", **ann).status == 403
        assert site.request(f"/_console/{view}&topic=open", **bob).status == 403
    assert site.request("/_console/tree", **ann).status == 403
    site.request("/_console/logout", "POST", **ann)
    assert site.request("/_console/cluster", **ann).status == 401


def test_actions_are_done_as_the_user(site):
    ann, admin = log_in(site, "ann"), log_in(site, "admin")
    move = {"topic": "secret", "partition": 0, "old_offset": 0, "new_offset": 1}
    resent = {"source": "open", "source_partition": 0, "offset": 0}
    for action, fields in [
        ("create_topic", {"topic": "new"}),
        ("configure_topic", {"topic": "open", "name": "segment.ms", "value": "100000"}),
        ("delete_topic", {"topic": "open"}),
        ("write_record", {"topic": "open", "value": "v"}),
        ("resend_record", {"topic": "open", **resent}),
        ("move_group", {"group": "secret-readers", "moves": [move]}),
    ]:
        assert site.act(action, confirmed=True, **fields).status == 401
        assert site.act(action, ann, confirmed=True, **fields).status == 403
    assert len(site.ottla.records("open")) == 1
    assert site.act("write_record", admin, topic="secret", value="v").status == 200


def test_user_whose_acl_names_a_host_gets_no_actions(site):
    acl = "--user", "ann", "--operation", "write", "--topic", "open", "--host", "127.0.0.1"
    site.ottla("acls", "add", *acl)
    try:
        refused = site.act("write_record", log_in(site, "ann"), topic="open", value="v")
        assert refused.status == 403 and "names a host" in refused.text
    finally:
        site.ottla("acls", "remove", *acl, "--yes")


def test_metrics_name_only_what_the_user_may_see(site):
    token = {"Authorization": f"Bearer {site.security.issuer.token('ann', 600)}"}
    lag = "ottla_group_lag_records", "open-readers", "open"
    for login in (basic(site, "ann"), token):
        metrics = wait_until(lambda h=login: lag in (m := site.metrics(**h)) and m, "the lag")
        assert metrics[lag] == metrics["ottla_records_in_total", "open"] == 1
        assert "secret" not in str(metrics)
    assert site.request("/metrics", **basic(site, "bob")).status == 403


def test_clients_metrics_are_for_those_who_may_list_every_topic(site):
    site.ottla("configs", "set", "--client-metrics", "all", "metrics=*", "match=client_id=pusher")
    with Pusher(site.broker.address, client_id="pusher") as pusher:
        pusher.wait_until_wanted("*")
        assert pusher.push(metric("sent", 1, {"topic": "secret"})) == 0
    assert "kafka_client_sent" in str(site.metrics(**basic(site, "admin")))
    assert "kafka_client_sent" not in str(site.metrics(**basic(site, "ann")))


def test_tree_hides_credentials_even_from_an_administrator(site):
    data = site.view("tree", log_in(site, "admin"), path="/config/users/ann")["data"]
    assert '"SCRAM-SHA-256":"(hidden)"' in data and "stored_key" not in data


@pytest.mark.long
def test_secured_broker_that_nobody_can_log_in_to_shows_nothing(tmp_path):
    settings = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    site = Site(OttlaBroker(tmp_path, settings | {"super.users": "User:ANONYMOUS"}))
    with site.broker:
        wait_until(lambda: site.request("/readyz").status == 200, "readiness")
        assert [site.request(path).status for path in ("/metrics", "/_console/tree")] == [403] * 2


@pytest.mark.browser
def test_login_form_lets_a_user_in_and_out(site, browser):
    browser.open(site.url)
    browser.type("[name=user]", "ann")
    browser.type("[name=password]", "wrong\n")
    browser.see("did not accept")
    browser.type("[name=password]", site.security.passwords["ann"] + "\n")
    browser.see("open-readers")
    assert "secret" not in browser.text()
    browser.click("#session button")
    browser.see("Log in as")
    assert browser.faults() == []
