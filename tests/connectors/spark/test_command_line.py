"""Programs with a Python of their own. These come first, so that the shared Spark is not running yet."""

import os
import subprocess
import sys
from pathlib import Path

import streambnc as sb
from streambnc_connectors import spark
from tests.connectors.spark.conftest import spark_submit
from tests.connectors.spark.streams import TIMEOUT

EXAMPLE = Path(__file__).parents[3] / "examples" / "spark_job.py"


def run(*command, cwd, **environment):
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=TIMEOUT
    )


def test_the_example_runs_under_spark_submit(java, tmp_path):
    command, environment = spark_submit("--master=local[2]", EXAMPLE)
    result = run(*command, cwd=tmp_path, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "batch 2: 300,000 rows learned, 0 rejected, rolling error 0." in result.stdout
    model = sb.load(tmp_path / "streambnc-demo" / "spark" / "model.sbnc")
    assert model.n_rows == 300_000
    assert spark.status(model)["scores"]["accuracy"] > 0.7


def test_missing_java_is_named(tmp_path):
    result = run(sys.executable, EXAMPLE, cwd=tmp_path, JAVA_HOME=str(tmp_path))
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: Spark needs Java 17")


def test_the_missing_extra_is_named(tmp_path):
    program = "import sys; sys.modules['pyspark'] = None; from streambnc_connectors import spark"
    assert "pip install '.[spark]'" in run(sys.executable, "-c", program, cwd=tmp_path).stderr
