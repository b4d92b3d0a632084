"""One Spark for all tests: two executor JVMs, on loopback."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

if not (find_spec("pyspark") and find_spec("confluent_kafka")):
    pytest.skip("needs the dev extra", allow_module_level=True)

import pyspark

from streambnc_connectors import spark
from streambnc_connectors.spark.sessions import has_java
from tests.connectors.kafka.brokers import Cluster, need_apache_kafka
from tests.connectors.processes import ROOT, need

# Spark's Kafka connector and its Avro functions, once `make jars` has fetched them.
JARS = ",".join(map(str, sorted((ROOT / ".jars" / f"spark-{pyspark.__version__}").glob("*.jar"))))
LIGHT = {
    "spark.log.level": "ERROR",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.python.authenticate.socketTimeout": "120s",
}


@pytest.fixture(scope="session")
def java(home):
    need(has_java(), "Java 17 or later, on PATH or in JAVA_HOME")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Workers write their logs under SPARK_HOME, which should not be the installed package.

    It has no `python` folder, whose zipped pyspark every Python worker would compile afresh.
    """
    home = tmp_path_factory.mktemp("spark-home")
    for name in ("bin", "jars"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        yield home


@pytest.fixture(scope="session")
def cluster(broker):
    need(JARS, "Spark's Kafka connector: install Maven, and run `make jars`")
    need_apache_kafka()
    return Cluster(broker)


def spark_submit(*arguments):
    """The command, on loopback and with this Python, and what it needs in its environment."""
    programs = Path(sys.executable).parent
    settings = LIGHT | {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.master.rest.enabled": "false",
    }
    command = [programs / "spark-submit", *(f"--conf={key}={value}" for key, value in settings.items())]
    local = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    return [*command, *arguments], local | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def session(java, home):
    session = spark.session(
        "local-cluster[2,1,1024]",
        LIGHT
        | {
            "spark.sql.warehouse.dir": str(home / "warehouse"),
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
            "spark.cores.max": "2",
            "spark.jars": JARS,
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
