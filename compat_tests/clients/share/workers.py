"""A share consumer in each library that has one, as a process for `Member`.

Each takes `SERVERS TOPIC GROUP`, leaves on SIGTERM, and does what a record's key says:

    retry     Releases it on its first delivery, and then accepts it.
    poison    Always releases it.
    reject    Rejects it.
    slow      Renews its lock once, if the library can, and then accepts it.
    hang      On its first delivery, reports "hung" and stops working.

It accepts any other. Once the broker has confirmed that, it reports "settled" with the partition,
the offset, the delivery count and the value. It ends at any error.
"""

import sys
from pathlib import Path

from compat_tests.clients.programs.catalog import go_command
from harness.drivers.interface import Client
from harness.java import compiled, java_command


class ShareClient(Client):
    def __init__(self, command):
        self._command = command

    def member_command(self, membership):
        return [*self._command(), membership.bootstrap_servers, membership.topic, membership.group]


def _java():
    classes = compiled(Path(__file__).with_name("ShareWorker.java"))
    return java_command("ShareWorker", extra_classpath=[classes])


CONFLUENT = ShareClient(lambda: [sys.executable, "-m", f"{__package__}.confluent_worker"])
FRANZ_GO = ShareClient(lambda: go_command("franz-go-share"))
JAVA = ShareClient(_java)
