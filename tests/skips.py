"""A pytest plugin: in CI a skipped test fails, unless the reason that it gives is listed here."""

import os

import pytest

NO_DATA = "needs the public data sets: set STREAMBNC_DATA to their folder (see docs/results.md)"
ALLOWED = {
    # The data is not ours to ship. Where it is named but missing, its tests fail.
    NO_DATA,
    # One of scikit-learn's own checks, of arrays other than NumPy's, which we do not claim to take.
    "SCIPY_ARRAY_API is not set: not checking array_api input",
}


def is_ci():
    return os.environ.get("CI") == "true"


def _checked(report):
    if report.skipped and is_ci():
        if hasattr(report, "wasxfail"):  # an expected failure is reported as a skip, and proves as little
            reason = vars(report).pop("wasxfail")
        else:
            reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in ALLOWED:
            report.outcome = "failed"
            report.longrepr = f"skipped in CI, for a reason that tests/skips.py does not list: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _checked((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _checked((yield))
