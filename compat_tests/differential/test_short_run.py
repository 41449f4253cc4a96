"""`python -m compat_tests.differential` is the long form."""

import pytest

from compat_tests.differences import explanation_of
from compat_tests.differential.comparison import differences
from compat_tests.differential.episodes import SETTINGS, episodes
from compat_tests.differential.kinds import KINDS
from harness.brokers import KafkaBroker, OttlaBroker

EPISODES = {"any": 20, "share": 6, "streams": 4, "telemetry": 2}
RUNS = [(KINDS[name], seed) for name, count in EPISODES.items() for seed in range(count)]


@pytest.mark.java
@pytest.mark.differs("it starts both brokers itself")
def test_random_requests_show_only_listed_differences(tmp_path):
    with (
        OttlaBroker(tmp_path / "ottla", SETTINGS) as ottla,
        KafkaBroker(tmp_path / "kafka", SETTINGS) as kafka,
    ):
        finished = list(episodes([ottla, kafka], RUNS))
    mismatches = [each for episode in finished for each in episode.mismatches]
    assert [each for each in mismatches if not explanation_of(each)] == []
    assert sum(len(episode.sent) for episode in finished) > 2000
    keys = {request.API_KEY for episode in finished for request, _ in episode.sent}
    assert keys >= {71, 72, 74, 76, 77, 78, 79, 88, 89, 90, 91, 92}
    assert any(each.path == "api_keys" for each in mismatches), "the comparison saw nothing"
    assert "Traceback" not in ottla.output()


def test_a_difference_is_found_at_any_depth():
    ours = {"topics": [{"error_code": 0, "offset": 1}, {"error_code": 3, "offset": -1}]}
    theirs = {"topics": [{"error_code": 0, "offset": 2}, {"error_code": 0, "offset": 5}]}
    assert list(differences(ours, theirs)) == [("topics.offset", 1, 2), ("topics.error_code", 3, 0)]
