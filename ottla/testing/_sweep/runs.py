"""Repeats one pytest item, with new fixtures each time, and reports it once.

The report is that of the first run that fails, or else of the last.
"""

import os
import shlex
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

import pytest
from _pytest.runner import call_and_report

from ottla._pytest_plugin import HAS_RAISED, TIMEOUT, clusters_of
from ottla.testing._cluster import Cluster
from ottla.testing._sweep import evidence
from ottla.testing._sweep.cases import Case, Kind
from ottla.testing._sweep.deadline import deadline
from ottla.testing._sweep.explanation import explain
from ottla.testing._sweep.options import Options
from ottla.testing._sweep.watch import Watch

_NOT_STRUCK = (
    "This run failed although its fault had not struck. So the test is flaky, or it depends on\n"
    "what an earlier run left in a global, a file or a fixture of wider scope."
)


class Sweep:
    def __init__(self, item: Any, next_item: pytest.Item | None) -> None:
        self._item = item
        self._next_item = next_item
        self._function, self._properties = item.obj, list(item.user_properties)
        self._options = Options()
        self._waiting: deque[Case] = deque()
        self._clean_cluster: Cluster | None = None
        self._clean_s = 0.0
        self._clean_topics: evidence.Topics = {}
        self._survived = self._unreached = self._beyond_limit = 0
        self._nothing_to_do = ""
        self._explanation = _NOT_STRUCK

    def run(self) -> None:
        item, case = self._item, None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        earlier_s = 0.0
        while True:
            reports = self._run_once(case)
            if self._has_failed or not self._waiting:
                break
            earlier_s += sum(report.duration for report in reports)
            case = self._waiting.popleft()
            self._renew_item()
        verdict = next((each for each in reports if not each.passed), reports[-2])
        verdict.duration += earlier_s
        if case and verdict.failed and self._has_failed:
            self._add_explanation(verdict, case)
        elif not self._has_failed:
            vars(verdict)["kafka_faults"] = self._summary()
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    @property
    def _has_failed(self) -> bool:
        """Or was skipped. A report's outcome would not do, as `xfail` turns it around."""
        return getattr(self._item, HAS_RAISED, False)

    def _run_once(self, case: Case | None) -> list[pytest.TestReport]:
        item = self._item
        setattr(item, HAS_RAISED, False)
        if not item._request:
            item._initrequest()
        try:
            reports = [call_and_report(item, "setup", log=False)]
            if reports[0].passed:
                reports.append(self._call(case))
            is_last = self._has_failed or not self._waiting
            # Naming the parent as what comes next keeps the fixtures of wider scope.
            following = self._next_item if is_last else item.parent
            reports.append(call_and_report(item, "teardown", log=False, nextitem=following))
            if self._has_failed and not is_last:
                self._attempt(
                    "teardown", lambda: item.session._setupstate.teardown_exact(self._next_item)
                )
            return reports
        finally:
            item._request, item.funcargs = False, None

    def _call(self, case: Case | None) -> pytest.TestReport:
        cluster: Cluster | None = None
        watch: Watch | None = None

        def begin() -> None:
            nonlocal cluster, watch
            if cluster := self._prepare():
                watch = Watch(cluster, case, self._options.client)

        def end() -> None:
            if cluster and watch:
                watch.end()
                if case:
                    self._note_faulty(case, cluster, watch)
                elif not self._has_failed:
                    self._note_clean(cluster, watch)

        if trouble := self._attempt("call", begin):
            return trouble
        try:
            with deadline(case and self._options.timeout_s(self._clean_s)):
                report = call_and_report(self._item, "call", log=False)
        except BaseException:
            if watch:
                watch.abandon()
            raise
        if case is None:
            self._clean_s = report.duration
        has_failed = self._has_failed
        trouble = self._attempt("call", end)
        return trouble if trouble and not has_failed else report

    def _attempt(
        self, when: Literal["call", "teardown"], step: Callable[[], None]
    ) -> pytest.TestReport | None:
        """What goes wrong in the sweep fails this test, and not all of pytest."""
        call = pytest.CallInfo.from_call(step, when, reraise=KeyboardInterrupt)
        if call.excinfo is None:
            return None
        report: pytest.TestReport = self._item.ihook.pytest_runtest_makereport(
            item=self._item, call=call
        )
        return report

    def _prepare(self) -> Cluster | None:
        mark = self._item.get_closest_marker("kafka_faults")
        try:
            self._options = Options(*mark.args, **mark.kwargs)
        except (TypeError, ValueError) as error:
            problem = str(error).replace("Options.__init__()", "It")
        else:
            clusters, wanted = clusters_of(self._item), self._options.fixture
            if wanted is None and len(clusters) == 1:
                return clusters.popitem()[1]
            if wanted in clusters:
                return clusters[wanted]
            if not clusters and mark not in self._item.own_markers:
                self._nothing_to_do = "it has no cluster"
                return None
            problem = "It needs a fixture that gives a Cluster, such as kafka_broker."
            if clusters:
                problem = f"Say with fixture= which cluster to strike: {' or '.join(clusters)}."
        pytest.fail(f"kafka_faults: {problem}", pytrace=False)

    def _note_clean(self, cluster: Cluster, watch: Watch) -> None:
        requests, limit = watch.traffic().requests, self._options.limit
        chosen = self._item.config.getoption("kafka_fault")
        cases = [Case.parse(chosen)] if chosen else self._options.cases(requests)
        self._waiting.extend(cases[:limit])
        self._beyond_limit = len(cases[limit:])
        if cases:
            self._clean_cluster = cluster
            self._clean_topics = evidence.written_topics(cluster, requests)
        else:
            clients = ", ".join(sorted({each.client for each in requests})) or "none"
            self._nothing_to_do = f"it sent no request to strike (its clients: {clients})"

    def _note_faulty(self, case: Case, cluster: Cluster, watch: Watch) -> None:
        self._survived += watch.has_struck
        self._unreached += not watch.has_struck
        if not watch.has_struck:
            return
        requests, struck = watch.traffic()
        assert struck is not None
        if not self._has_failed:
            # A fixture may yet fail, and by then the cluster can be gone.
            self._explanation = explain(case, requests, struck)
            return
        topics, covered = evidence.written_topics(cluster, requests), None
        changes = evidence.differences(self._clean_topics, topics, cluster is self._clean_cluster)
        if case.api == "OffsetCommit" and case.kind in (Kind.REBALANCE, Kind.CUT_OFF):
            covered = evidence.covered_by(cluster, requests[struck], requests[:struck])
        self._explanation = explain(case, requests, struck, changes, covered)

    def _renew_item(self) -> None:
        item = self._item
        self._explanation = _NOT_STRUCK
        item._report_sections.clear()
        item.user_properties[:] = self._properties
        # Plugins wrap the function for each call, and a method needs a new instance.
        vars(item).pop("_instance", None)
        item.obj = None if item.cls else self._function
        if settings := getattr(item, TIMEOUT, None):  # pytest-timeout's limit is for each run.
            item.config.hook.pytest_timeout_cancel_timer(item=item)
            if not settings.func_only:
                item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)

    def _add_explanation(self, report: Any, case: Case) -> None:
        path = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
        test = shlex.quote(f"{path}::{self._item.nodeid.partition('::')[2]}")
        title = f"Passes cleanly, but fails under the fault {case}"
        if self._explanation is _NOT_STRUCK:
            title = "Passes once, but not again"
        text = (
            f"{self._explanation}\n\nTo run this case alone:\n  pytest {test} --kafka-fault={case}"
        )
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(title, text)
        else:
            report.longrepr = f"{report.longrepr}\n\n{title}\n{text}"
        if crash := getattr(report.longrepr, "reprcrash", None):
            crash.message = f"In the run for {case}: {crash.message}"

    def _summary(self) -> str:
        if self._nothing_to_do:
            return f"NO FAULT was tried, as {self._nothing_to_do}"
        parts = [f"passed under {self._survived} fault(s)"]
        if self._unreached:
            parts.append(f"{self._unreached} did not strike, as their runs sent fewer requests")
        if self._beyond_limit:
            parts.append(f"{self._beyond_limit} more are beyond limit={self._options.limit}")
        return "; ".join(parts)
