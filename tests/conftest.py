import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("STREAMBNC_DATA")
    if not folder:
        pytest.skip("set STREAMBNC_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a costly fixture in one worker, and start the longest groups first."""
    for item in items:
        folder = item.path.parent.name
        item.add_marker(
            pytest.mark.xdist_group(folder if folder in ("spark", "kafka") else f"{folder}/{item.path.stem}")
        )
    items.sort(key=lambda item: item.path.parent.name not in ("spark", "kafka"))
