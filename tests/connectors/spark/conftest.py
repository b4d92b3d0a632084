"""One Spark for all tests: two executor JVMs, on loopback."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

if find_spec("pyspark") is None and os.environ.get("CI") != "true":
    pytest.skip("needs the spark extra", allow_module_level=True)

from streambnc_connectors import spark
from streambnc_connectors.spark.sessions import has_java

LIGHT = {
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    # The quick compiler alone is enough for small data, and halves the time to start.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.python.authenticate.socketTimeout": "120s",
}


@pytest.fixture(scope="session")
def java():
    if not has_java():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Spark needs Java 17 or later, on PATH or in JAVA_HOME")


@pytest.fixture(scope="session")
def session(java, tmp_path_factory):
    import pyspark

    # Workers write their logs under SPARK_HOME, which should not be the installed package.
    home = tmp_path_factory.mktemp("spark-home")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        session = spark.session(
            "local-cluster[2,1,1024]",
            LIGHT
            | {
                "spark.sql.warehouse.dir": str(home / "warehouse"),
                "spark.scheduler.minRegisteredResourcesRatio": "1",
                "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
                "spark.cores.max": "2",
            },
        )
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def stop_queries(request):
    yield
    if "session" in request.fixturenames:
        for query in request.getfixturevalue("session").streams.active:
            query.stop()
