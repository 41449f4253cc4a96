"""The kinds of episode, by name."""

from compat_tests.differential.episodes import Episode
from compat_tests.differential.shares import ShareEpisode
from compat_tests.differential.streams import StreamsEpisode
from compat_tests.differential.telemetry import TelemetryEpisode

KINDS = {
    "any": Episode,
    "share": ShareEpisode,
    "streams": StreamsEpisode,
    "telemetry": TelemetryEpisode,
}
