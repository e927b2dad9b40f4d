"""In CI, a test that skips has failed, unless it is for a GPU."""

import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped_in_ci((yield), item.get_closest_marker("gpu") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield), is_for_gpu=False)


def _failed_if_skipped_in_ci(report, is_for_gpu):
    if report.skipped and os.environ.get("CI") and not is_for_gpu and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"In CI only a GPU's test may skip. {report.longrepr[-1]}"
    return report
