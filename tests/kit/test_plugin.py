"""The fixtures, in pytest runs of their own that have no conftest."""

import re
import subprocess
import sys
from pathlib import Path

import psutil

from compat_tests.harness.processes import spawn
from compat_tests.harness.waiting import wait_until

ROOT = Path(__file__).parents[2]


def start_pytest(folder, source, *options):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return spawn(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_pytest(folder, source, *options):
    return start_pytest(folder, source, *options).communicate(timeout=120)[0]


def test_the_readmes_failover_test_passes_as_printed(tmp_path):
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "1 passed" in run_pytest(tmp_path, source)


def test_each_test_starts_clean_under_xdist_and_a_failure_shows_the_logs(tmp_path):
    source = """
import pytest

@pytest.mark.parametrize("number", range(6))
def test_clean(kafka_broker, number):
    kafka_broker.create_topic("same")
    assert kafka_broker.requests() == []

def test_fails(kafka_cluster):
    assert False
"""
    output = run_pytest(tmp_path, source, "-n", "2")
    assert "1 failed, 6 passed" in output
    assert re.search(r"Log of broker 3 of kafka_cluster -+\n.*Broker 3 is ready", output)


def test_other_runs_import_nothing_but_the_plugin(tmp_path):
    source = """
import sys

def test_modules():
    assert [name for name in sys.modules if "ottla." in name] == ["ottla._pytest_plugin"]
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_no_broker_outlives_a_killed_pytest_even_if_paused(tmp_path):
    source = """
import pathlib, threading

def test_hangs(kafka_cluster):
    kafka_cluster.pause(2)
    pathlib.Path("paused").touch()
    threading.Event().wait()
"""

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with start_pytest(tmp_path, source) as run:
        wait_until((tmp_path / "paused").exists, "the brokers", 60)
        descendants = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(descendants) == 4
    wait_until(lambda: all(map(has_ended, descendants)), "the brokers to end")
