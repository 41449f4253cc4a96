"""How long a person waits for the list of topics, from starting the command to its end."""

import sys
import time

from benchmarks import measurements
from benchmarks.report import Row
from compat_tests.harness.java import java_command
from compat_tests.harness.processes import run
from compat_tests.harness.topics import create_topic

MAX_LISTING_RATIO = 0.3

_TOPICS = [f"topic-{number:02}" for number in range(50)]
# What kafka-topics.sh passes.
_TOOL_JVM = ("-Xmx256M", *(flag for flag in measurements.KAFKA_JVM if not flag.startswith("-Xm")))


def measure(folder, rounds, progress):
    """Both tools ask the same broker."""
    title = f"List {len(_TOPICS)} topics: `ottla topics list` and `kafka-topics.sh`"
    row = Row(title, "s", max_ratio=MAX_LISTING_RATIO)
    with measurements.new_broker("ottla", folder) as broker:
        for topic in _TOPICS:
            create_topic(broker, topic)
        at = ["--bootstrap-server", broker.bootstrap_servers]
        tool = "org.apache.kafka.tools.TopicCommand"
        commands = {
            "ottla": [sys.executable, "-m", "ottla", "topics", "list", *at],
            "kafka": java_command(tool, "--list", *at, jvm_options=_TOOL_JVM),
        }
        for label, counts, order in rounds:
            for name in order:
                began = time.perf_counter()
                output = run(commands[name])
                seconds = time.perf_counter() - began
                if not set(_TOPICS) <= set(output.split()):
                    raise RuntimeError(f"{name} did not list every topic:\n{output}")
                progress(f"{label}, cli, {name}: {seconds:.2f} s")
                if counts:
                    row.samples[name].append(seconds)
    return [row]
