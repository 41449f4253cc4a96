"""The jobs on a real Spark master with two workers, against three brokers."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from compat_tests.cluster.applications import feed, read_all
from compat_tests.cluster.conftest import running_cluster
from compat_tests.harness.jars import pyspark_jars
from compat_tests.harness.ports import reserve_port
from compat_tests.harness.processes import spawn
from compat_tests.harness.waiting import wait_until
from compat_tests.pipeline.tables import rows_in
from compat_tests.test_spark import PATIENCE_S
from ottla.pipeline.spark.installation import connector_for

__all__ = ["running_cluster"]
pytestmark = [pytest.mark.java, pytest.mark.xdist_group("spark"), pytest.mark.timeout(600)]

SPARK_HOME = pyspark_jars().parent
QUICK = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
SUBMITTED = """
import sys
from ottla.pipeline import replay, verify

table, servers = sys.argv[1:]
assert verify("orders", table, bootstrap_servers=servers).ok
replay(table, to="copy", bootstrap_servers=servers)
"""


@pytest.fixture
def master(command, tmp_path):
    """The master's URL, once both workers have registered."""

    def start(name, main_class, *arguments):
        words = [SPARK_HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{main_class}"]
        words += [*arguments, "--host", "127.0.0.1", "--webui-port", reserve_port()]
        output = stack.enter_context((tmp_path / f"{name}.log").open("w"))
        daemon = spawn(
            words, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
        stack.callback(daemon.wait)
        stack.callback(os.killpg, daemon.pid, signal.SIGKILL)

    def wait_for(text, count):
        log = tmp_path / "master.log"
        wait_until(lambda: log.read_text().count(text) >= count, text, PATIENCE_S)

    command.environment |= {"SPARK_HOME": str(SPARK_HOME), "PYSPARK_PYTHON": sys.executable}
    options = f"{QUICK} -Dspark.master.rest.enabled=false"
    environment = command.environment | {"SPARK_DAEMON_JAVA_OPTS": options}
    port = reserve_port()
    url = f"spark://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        start("master", "master.Master", "--port", port)
        wait_for("I have been elected leader", 1)
        for name in ("first", "second"):
            start(name, "worker.Worker", url, "-c", 1, "-m", "1G", "-d", tmp_path / name)
        wait_for("Registering worker", 2)
        yield url


def test_the_executors_sink_verify_and_replay(master, running_cluster, command, table, tmp_path):
    def contents(topic):
        messages = read_all(cluster, topic)
        return sorted((m.partition(), m.offset(), m.value(), m.timestamp()) for m in messages)

    conf = ["--master", master, "--conf", f"spark.executor.extraJavaOptions={QUICK}"]
    conf += ["--conf", "spark.scheduler.minRegisteredResourcesRatio=1"]
    conf += ["--conf", "spark.cores.max=2"]
    patient = {"zookeeper.session.timeout.ms": 18_000, "replica.lag.time.max.ms": 30_000}
    with running_cluster(3, patient) as cluster:
        cluster.create_topic("orders", 6)
        feed(
            cluster, "orders", [{"partition": n % 6, "value": f'{{"n": {n}}}'} for n in range(600)]
        )
        arguments = ["orders", "--to", table, "--once", "--decode", "json"]
        output, _ = command.run("sink", *arguments, "-b", cluster.bootstrap_servers, *conf)
        assert output == f"Added 600 records to {table}.\n"
        assert sorted(n for (n,) in rows_in(table, ["n"])) == list(range(600))
        for name in ("first", "second"):
            [executor] = (tmp_path / name).glob("app-*/*/stderr")
            assert "Finished task" in executor.read_text()

        (tmp_path / "job.py").write_text(SUBMITTED)
        words = [
            SPARK_HOME / "bin" / "spark-submit",
            "--packages",
            connector_for(SPARK_HOME),
            *conf,
        ]
        words += [tmp_path / "job.py", table, cluster.bootstrap_servers]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with spawn(words, env=command.environment, cwd=tmp_path, **pipes) as submitted:
            output = submitted.communicate(timeout=2 * PATIENCE_S)[0]
        assert submitted.returncode == 0, output[-4000:]
        assert contents("copy") == contents("orders")
