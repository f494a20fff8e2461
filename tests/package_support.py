"""`pytest --skip-missing`, for a machine on which graphlab's other packages cannot be installed."""

import re

import pytest

NOT_FOUND = re.compile(r"ModuleNotFoundError: No module named '(?!graphlab\b)(\w+)'")


def pytest_addoption(parser):
    parser.addoption(
        "--skip-missing",
        action="store_true",
        help="skip the test files that import a package which is not installed",
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if collector.config.getoption("--skip-missing") and (
        found := NOT_FOUND.search(report.longreprtext)
    ):
        reason = f"could not import {found[1]!r}"
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
    return report
