"""What a sweep learns from its runs: the cases to try, and what to say of the outcome."""

from collections import deque

from ottla.testing._cluster import Cluster
from ottla.testing._journal import Request
from ottla.testing._sweep import evidence
from ottla.testing._sweep.cases import Case, Kind
from ottla.testing._sweep.evidence import Incident
from ottla.testing._sweep.explanation import explain
from ottla.testing._sweep.options import Options
from ottla.testing._sweep.watch import Watch


class Findings:
    def __init__(self) -> None:
        self.waiting: deque[Case] = deque()
        self.struck_count = 0
        self.explanation: str | None = None
        """Of this run's fault, if it has struck."""
        self._unreached_count = 0
        self._beyond_limit = ""
        self._why_none = "it has no cluster"
        self._clean_cluster: Cluster | None = None
        self._clean_requests: list[Request] = []
        self._clean_topics: evidence.Topics = {}
        self._left_over: evidence.Topics = {}

    def note_clean(
        self, cluster: Cluster, requests: list[Request], options: Options, chosen: Case | None
    ) -> None:
        cases = [chosen] if chosen else options.cases(requests)
        self.waiting.extend(cases[: options.limit])
        if beyond := len(cases[options.limit :]):
            self._beyond_limit = f"; limit={options.limit} left out {beyond}"
        self._why_none = "none of its requests can be struck"
        if cases:
            self._clean_cluster, self._clean_requests = cluster, requests
            self._clean_topics = evidence.written_topics(cluster, requests)

    def note_start(self, cluster: Cluster) -> None:
        if cluster is self._clean_cluster:
            self._left_over = {name: evidence.read(cluster, name) for name in self._clean_topics}

    def note_faulty(self, cluster: Cluster, watch: Watch, has_failed: bool) -> None:
        if (incident := watch.incident()) is None:
            self._unreached_count += 1
            return
        self.struck_count += 1
        # Also after a pass: a fixture may yet fail, and by then the cluster can be gone.
        self.explanation = explain(
            self._with_records(cluster, incident) if has_failed else incident
        )

    def _with_records(self, cluster: Cluster, incident: Incident) -> Incident:
        case, requests = incident.case, incident.requests
        clean, faulty = dict(self._clean_topics), evidence.written_topics(cluster, requests)
        for name in faulty.keys() & self._left_over.keys():
            clean[name] = evidence.written_last(clean[name], name, self._clean_requests)
            faulty[name] = evidence.added(faulty[name], self._left_over[name])
        incident = incident._replace(changes=evidence.differences(clean, faulty))
        if cluster is self._clean_cluster:
            reused = evidence.topics_used(requests) & evidence.topics_used(self._clean_requests)
            incident = incident._replace(reused_topics=sorted(reused))
        if case.api == "OffsetCommit" and case.kind in (Kind.REBALANCE, Kind.CUT_OFF):
            earlier = requests[: incident.struck]
            incident = incident._replace(
                covered=evidence.covered_by(cluster, incident.request, earlier)
            )
        return incident

    def summary(self) -> str:
        if not (self.struck_count or self._unreached_count):
            return f"NO FAULT was tried, as {self._why_none}"
        text = f"passed under {self.struck_count} fault(s)"
        if self._unreached_count:
            text += f"; {self._unreached_count} did not strike, as fewer requests were sent"
        return text + self._beyond_limit
