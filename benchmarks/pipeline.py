"""How fast `sink` is: from either broker, beside a bare Spark job, and at a tenth of the size."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

from benchmarks import systems
from benchmarks.clients import CLIENTS
from benchmarks.report import Row
from benchmarks.run import progress
from benchmarks.workloads import (
    MAX_DRIVER_GROWTH,
    MAX_TENFOLD_TIME,
    MIN_SHARE_OF_BARE_SPARK,
    MIN_SINK_RATIO,
    SUNK_RECORDS,
    WORKLOADS,
)
from compat_tests.harness.processes import spawn
from compat_tests.harness.topics import create_topic
from tests.pipeline.spark_conf import write_spark_conf


def measure(run):
    folder, records = run.folder, run.scaled(SUNK_RECORDS)
    title = f"`sink` of {records:,} records"
    rows = {
        "speed": Row(title, "1,000 records/s", 0, min_ratio=MIN_SINK_RATIO),
        "bare": Row(
            f"{title}: speed over a bare Spark job's", "x", min_value=MIN_SHARE_OF_BARE_SPARK
        ),
        "time": Row(f"{title}: time over that for a tenth", "x", max_value=MAX_TENFOLD_TIME),
        "heap": Row(
            f"{title}: driver's live memory over that for a tenth", "x", max_value=MAX_DRIVER_GROWTH
        ),
    }
    with contextlib.ExitStack() as stack:
        brokers = systems.start_both(stack, systems.new_broker, folder)
        with contextlib.closing(CLIENTS["java"](folder)) as client:
            for name, topic, count in [(n, "large", records) for n in brokers] + [
                ("ottla", "small", records // 10)
            ]:
                create_topic(brokers[name], topic, WORKLOADS[0].partitions)
                client.produce(brokers[name], topic, WORKLOADS[0], count)
        os.sync()
        run_job = stack.enter_context(_spark(folder, brokers))
        jobs = [("sink", name, "large") for name in brokers]
        jobs += [("bare", "ottla", "large"), ("sink", "ottla", "small")]
        for label, counts, order in run.rounds(jobs):
            results = {job: run_job(*job) for job in order}
            for job, result in results.items():
                progress(f"{label}, {' '.join(job)}: {result}")
            if counts:
                ours, tenth = results["sink", "ottla", "large"], results["sink", "ottla", "small"]
                for name in brokers:
                    seconds = results["sink", name, "large"]["seconds"]
                    rows["speed"].samples[name].append(records / seconds / 1000)
                bare_s = results["bare", "ottla", "large"]["seconds"]
                rows["bare"].samples["ottla"].append(bare_s / ours["seconds"])
                rows["time"].samples["ottla"].append(ours["seconds"] / tenth["seconds"])
                rows["heap"].samples["ottla"].append(ours["live_bytes"] / tenth["live_bytes"])
    return list(rows.values())


@contextlib.contextmanager
def _spark(folder, brokers):
    """One JVM runs every job, so that its start and its warm-up are in no figure."""

    def run(job, name, topic):
        print(
            json.dumps([job, brokers[name].bootstrap_servers, topic, str(table)]),
            file=child.stdin,
            flush=True,
        )
        result = json.loads(child.stdout.readline())
        shutil.rmtree(table)
        return result

    table = folder / "table"
    environment = os.environ | write_spark_conf(folder, {"spark.driver.extraJavaOptions": ""})
    command = [sys.executable, "-m", "benchmarks.spark_load"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with spawn(command, env=environment, **pipes) as child:
        yield run
