"""Every known difference from Apache Kafka. `compat_tests.page` makes two pages of them.

One that a real client can meet needs a good reason, and goes in the module for its subject.
The others go in `unseen`.
"""

from compat_tests.differences import (
    administration,
    connections,
    consumer_groups,
    reading,
    share_groups,
    streams_groups,
    unseen,
    writing,
)

# By the heading that they have on the page.
SEEN = {
    "Writing": writing.DIFFERENCES,
    "Reading and compaction": reading.DIFFERENCES,
    "Consumer groups": consumer_groups.DIFFERENCES,
    "Share groups": share_groups.DIFFERENCES,
    "Streams groups": streams_groups.DIFFERENCES,
    "Administration": administration.DIFFERENCES,
    "Connections and security": connections.DIFFERENCES,
}
UNSEEN = unseen.DIFFERENCES


def explanation_of(mismatch):
    known = (each for listed in (*SEEN.values(), UNSEEN) for each in listed)
    return next((each for each in known if each.covers and each.covers(mismatch)), None)
