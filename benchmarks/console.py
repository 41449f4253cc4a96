"""What an open console and a scrape each second cost a busy broker.

The requests are those of the console's first page. No browser runs: that is on another machine.
"""

import contextlib
import http.client
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import systems
from benchmarks.clients import CLIENTS
from benchmarks.report import Row
from benchmarks.run import progress
from benchmarks.throughput import run_workload
from benchmarks.workloads import WORKLOADS
from compat_tests.harness.brokers import HOST
from compat_tests.harness.ports import reserve_port

MAX_COST = 0.05

_PAGE = ["/_console/cluster", "/_console/groups"]
_PAGE_EVERY_S = 2


def measure(run):
    folder, records = run.folder, run.records
    about, lowest = "with an open console and a scrape each second", 100 * (1 - MAX_COST)
    rows = {
        action: Row(f"{action.capitalize()} {about}", "% of speed alone", 1, min_value=lowest)
        for action in ("produce", "consume")
    }
    rows["cpu"] = Row("The console's process meanwhile", "% of a core", 1, max_value=100 * MAX_COST)
    workload, port = WORKLOADS[0], reserve_port()
    broker = systems.new_broker("ottla", folder)
    broker.flags = ["--http", f"{HOST}:{port}"]
    with broker, contextlib.closing(CLIENTS[workload.client](folder)) as client:
        _get(port, ["/metrics", *_PAGE])
        [web] = psutil.Process(broker.pid).children()
        for label, counts, order in run.rounds((True, False)):
            results, figures = {}, {}
            for is_watched in order:
                began, cpu_s = time.perf_counter(), sum(web.cpu_times()[:2])
                with _watching(port) if is_watched else contextlib.nullcontext():
                    results[is_watched] = run_workload(broker, client, workload, records)
                if is_watched:
                    cpu_s = sum(web.cpu_times()[:2]) - cpu_s
                    figures["cpu"] = 100 * cpu_s / (time.perf_counter() - began)
            for action, (alone, *_) in results[False].items():
                figures[action] = 100 * results[True][action][0] / alone
            for key, figure in figures.items():
                progress(f"{label}, {rows[key].title}: {figure:.1f}%")
                if counts:
                    rows[key].samples["ottla"].append(figure)
    return list(rows.values())


@contextlib.contextmanager
def _watching(port):
    stop = threading.Event()

    def watch():
        began = time.monotonic()
        for second in itertools.count():
            if stop.wait(began + second - time.monotonic()):
                return
            _get(port, ["/metrics", *_PAGE * (second % _PAGE_EVERY_S == 0)])

    with ThreadPoolExecutor(1) as thread:
        watcher = thread.submit(watch)
        try:
            yield
        finally:
            stop.set()
        watcher.result()


def _get(port, paths):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        for path in paths:
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}: {body.decode()}")
