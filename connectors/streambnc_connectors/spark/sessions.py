"""Starting Spark, and refusing the kinds of session and DataFrame that cannot be used."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from streambnc_connectors.errors import RunError

_ON_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.master.rest.enabled": "false",
}


def session(master: str = "local[*]", config: Mapping[str, Any] | None = None) -> SparkSession:
    """A Spark session. Under spark-submit, that command's master is used in place of `master`.

    A local one listens on loopback only, and its workers run this Python, so that they find streambnc.
    Any other classic session works with this package too.
    """
    settings = dict(config or {})
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        if not has_java():
            raise RunError(
                "Spark needs Java 17 or later, and none was found; install it on PATH, or set JAVA_HOME"
            )
        settings["spark.master"] = master
        if master.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            os.environ.setdefault("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
            settings = _ON_LOOPBACK | settings
    return SparkSession.builder.config(map=settings).getOrCreate()


def has_java() -> bool:
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None) is not None


def check_frame(df: Any) -> None:
    if type(df).__module__.startswith("pyspark.sql.connect"):
        raise RunError(
            "Spark Connect is not supported, since it would update a copy of the model on the server; "
            "use a classic session, such as spark-submit gives"
        )
    if not isinstance(df, DataFrame):
        raise TypeError(f"df must be a Spark DataFrame, not {type(df).__name__}")
