"""For a machine that lacks packages, and a run that may be cut short."""

import pytest

_NEVER_OPTIONAL = {"cupy", "gpukern", "scripts", "tests"}


def _skip_if_missing(report, error, path):
    """Make a failure a skip, if it comes from a package that is not installed."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    if report.failed and error is not None and error.name and error.name.split(".")[0] not in _NEVER_OPTIONAL:
        report.outcome, report.longrepr = "skipped", (str(path), 0, f"{error.name} is not installed")
    return report


class SkipWithoutPackage:
    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        raised = getattr(getattr(report, "call", None), "excinfo", None)  # --last-failed makes reports without a call.
        return _skip_if_missing(report, raised and raised.value, collector.path)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        return _skip_if_missing((yield), call.excinfo and call.excinfo.value, item.path)


class FailuresAtOnce:
    def __init__(self, config):
        self.config = config

    def pytest_runtest_logreport(self, report):
        if report.failed:
            lines = report.longreprtext.splitlines()
            reason = next((line[1:].strip() for line in lines if line.startswith("E ")), "".join(lines[-1:]))
            writer = self.config.get_terminal_writer()
            writer.write(f"\nFAILED {report.nodeid}: {reason[:200]}\n{report.longreprtext}\n", flush=True)

    pytest_collectreport = pytest_runtest_logreport
