import gc
import os
import random
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import skips

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
# Hypothesis also draws the constants of whichever of our modules are loaded, so that its examples would
# depend on the tests that a worker ran before. It has no setting for this.
providers.is_local_module_file = lambda path: False

# Workers already fill the cores, and the idle threads of these pools spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# MLflow would report its use to its makers.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The tests' JVMs are short-lived, and spend most of their time on loading and compiling classes.
os.environ.setdefault(
    "JAVA_TOOL_OPTIONS",
    "-XX:TieredStopAtLevel=1 -XX:CompileThresholdScaling=4 -XX:+UseSerialGC -XX:MetaspaceSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
)

MARKERS = {
    "java": "starts a JVM",
    "browser": "starts Chromium",
    "slow": "takes many seconds, so `make test` runs it and `make test-quick` does not",
}
MARKERS_OF_FIXTURES = {"java": "java", "broker": "java", "brokers": "java", "browser": "browser"}
AMONG_JVMS = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def data_dir():
    if not (folder := os.environ.get("STREAMBNC_DATA")):
        pytest.skip(skips.NO_DATA)
    assert Path(folder).is_dir(), f"STREAMBNC_DATA names {folder}, which is not a folder"
    return Path(folder).resolve()


def pytest_configure(config):
    config.pluginmanager.register(skips, skips.__name__)
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # At its usual pace the collector takes a tenth of the time, on going through the imported libraries.
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep a file's tests in one worker, and all of Spark's. The longest groups start first."""
    groups = {}
    for item in items:
        for fixture in MARKERS_OF_FIXTURES.keys() & set(item.fixturenames):
            item.add_marker(MARKERS_OF_FIXTURES[fixture])
        folder = item.path.parent.name
        groups.setdefault("spark" if folder == "spark" else f"{folder}/{item.path.stem}", []).append(item)

    def precedence(name):
        markers = {marker.name for item in groups[name] for marker in item.iter_markers()}
        return name != "spark", "java" not in markers, "slow" not in markers

    items[:] = [item for name in sorted(groups, key=precedence) for item in groups[name]]
    for name, members in groups.items():
        has_java = any(item.get_closest_marker("java") for item in members)
        for item in members:
            item.stash[AMONG_JVMS] = has_java
            if config.pluginmanager.has_plugin("xdist"):
                item.add_marker(pytest.mark.xdist_group(name))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """What a test leaves unseeded, such as a model or River's checks, draws the same on every run."""
    random.seed(item.name)
    secrets.randbits = random.Random(item.name).getrandbits


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle broker or Spark still takes CPU time, so they end with a worker's last use of a JVM."""
    yield
    if nextitem and item.stash[AMONG_JVMS] and not nextitem.stash[AMONG_JVMS]:
        item.session._setupstate.teardown_exact(None)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()
