"""Repeats one pytest item, with new fixtures each time, and reports it once.

The report is that of the first run that fails, or else of the last.
"""

import os
import shlex
from collections.abc import Callable
from typing import Any, Literal

import pytest
from _pytest.runner import call_and_report

from ottla.testing._cluster import Cluster
from ottla.testing._journal import Request
from ottla.testing._sweep.cases import Case
from ottla.testing._sweep.deadline import deadline
from ottla.testing._sweep.findings import Findings
from ottla.testing._sweep.options import Options
from ottla.testing._sweep.watch import Watch

_NOT_STRUCK = (
    "This run failed although its fault had not struck. So the test is flaky, or it depends on\n"
    "what an earlier run left in a global, a file or a fixture of wider scope."
)


class Sweep:
    def __init__(
        self,
        item: Any,
        next_item: pytest.Item | None,
        find_clusters: Callable[[], dict[str, Cluster]],
        timer_settings: Any,
    ) -> None:
        """`timer_settings` are pytest-timeout's, if it has set a timer for the whole item."""
        self._item = item
        self._next_item = next_item
        self._find_clusters = find_clusters
        self._timer_settings = timer_settings
        self._function, self._properties = item.obj, list(item.user_properties)
        self._mark = item.get_closest_marker("kafka_faults")
        self._options = Options()
        self._findings = Findings()
        self._clean_s = 0.0
        self._has_failed = False
        """Or was skipped. A report's outcome would not do, as `xfail` turns it around."""

    def note_exception(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """In any phase of the item, or in a subtest."""
        self._has_failed |= not excinfo.errisinstance(pytest.skip.Exception)

    def run(self) -> None:
        item, case, findings = self._item, None, self._findings
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        earlier_s = 0.0
        while True:
            reports = self._run_once(case)
            if self._has_failed or not findings.waiting:
                break
            earlier_s += sum(report.duration for report in reports)
            case, findings.explanation = findings.waiting.popleft(), None
            self._renew_item()
        verdict = next((each for each in reports if not each.passed), reports[-2])
        verdict.duration += earlier_s
        if not self._has_failed:
            vars(verdict).update(
                kafka_faults=findings.summary(), kafka_faults_struck=findings.struck_count
            )
        elif case and not verdict.skipped:
            self._add_explanation(verdict, case)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _run_once(self, case: Case | None) -> list[pytest.TestReport]:
        item = self._item
        if not item._request:
            item._initrequest()
        try:
            reports = [call_and_report(item, "setup", log=False)]
            if reports[0].passed:
                reports.append(self._call(case))
            else:
                self._has_failed = True
            is_last = self._has_failed or not self._findings.waiting
            # Naming the parent as what comes next keeps the fixtures of wider scope.
            following = self._next_item if is_last else item.parent
            reports.append(call_and_report(item, "teardown", log=False, nextitem=following))
            if self._has_failed and not is_last:
                state = item.session._setupstate
                self._attempt("teardown", lambda: state.teardown_exact(self._next_item))
            return reports
        finally:
            item._request, item.funcargs = False, None

    def _call(self, case: Case | None) -> pytest.TestReport:
        cluster: Cluster | None = None
        watch: Watch | None = None

        def begin() -> None:
            nonlocal cluster, watch
            if cluster := self._prepare():
                self._findings.note_start(cluster)
                watch = Watch(cluster, case, self._options.client)

        def end() -> None:
            if cluster and watch:
                watch.end()
                if case:
                    self._findings.note_faulty(cluster, watch, self._has_failed)
                elif not self._has_failed:
                    self._plan(cluster, watch.requests())

        if trouble := self._attempt("call", begin):
            return trouble
        try:
            with deadline(case and self._options.time_limit_s(self._clean_s)):
                report = call_and_report(self._item, "call", log=False)
        except BaseException:
            if watch:
                watch.abandon()
            raise
        if case is None:
            self._clean_s = report.duration
        has_failed = self._has_failed = self._has_failed or report.skipped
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
        try:
            self._options = Options.of_mark(self._mark.args, self._mark.kwargs)
        except (TypeError, ValueError) as error:
            problem = str(error)
        else:
            clusters, wanted = self._find_clusters(), self._options.fixture
            if wanted is None and len(clusters) == 1:
                return clusters.popitem()[1]
            if wanted in clusters:
                return clusters[wanted]
            if not clusters and self._mark not in self._item.own_markers:
                return None  # A marked class or module may have tests of other things.
            problem = "It needs a fixture that gives a Cluster, such as kafka_broker."
            if clusters:
                problem = f"Say with fixture= which cluster to strike: {' or '.join(clusters)}."
        pytest.fail(f"kafka_faults: {problem}", pytrace=False)

    def _plan(self, cluster: Cluster, requests: list[Request]) -> None:
        wanted, seen = self._options.client, sorted({each.client for each in requests})
        if wanted is not None and seen and wanted not in seen:
            message = f"kafka_faults: No client is called {wanted!r}. The test's are {seen}."
            pytest.fail(message, pytrace=False)
        chosen = self._item.config.getoption("kafka_fault")
        self._findings.note_clean(cluster, requests, self._options, chosen and Case.parse(chosen))

    def _renew_item(self) -> None:
        item = self._item
        item._report_sections.clear()
        item.user_properties[:] = self._properties
        # Plugins wrap the function for each call, and a method needs a new instance.
        vars(item).pop("_instance", None)
        item.obj = None if item.cls else self._function
        if self._timer_settings:  # The limit is for each run.
            item.config.hook.pytest_timeout_cancel_timer(item=item)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=self._timer_settings)

    def _add_explanation(self, report: Any, case: Case) -> None:
        path = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
        test = shlex.quote(f"{path}::{self._item.nodeid.partition('::')[2]}")
        title, text = "Passes once, but not again", _NOT_STRUCK
        if explanation := self._findings.explanation:
            title, text = f"Passes cleanly, but fails under the fault {case}", explanation
        text += f"\n\nTo run this case alone:\n  pytest {test} --kafka-fault={case}"
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(title, text)
        else:  # It is None where only a subtest has failed.
            report.outcome = "failed"
            report.longrepr = f"{report.longrepr or 'A subtest failed.'}\n\n{title}\n{text}"
        if crash := getattr(report.longrepr, "reprcrash", None):
            crash.message = f"In the run for {case}: {crash.message}"
