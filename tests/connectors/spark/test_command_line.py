"""What a program is told when Java or the extra is missing."""

import os
import subprocess
import sys
from pathlib import Path

from tests.connectors.spark.streams import TIMEOUT

EXAMPLE = Path(__file__).parents[3] / "examples" / "spark_job.py"


def run(*command, cwd, **environment):
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=TIMEOUT
    )


def test_missing_java_is_named(tmp_path):
    result = run(sys.executable, EXAMPLE, cwd=tmp_path, JAVA_HOME=str(tmp_path))
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: Spark needs Java 17")


def test_the_missing_extra_is_named(tmp_path):
    program = "import sys; sys.modules['pyspark'] = None; from streambnc_connectors import spark"
    assert "pip install '.[spark]'" in run(sys.executable, "-c", program, cwd=tmp_path).stderr
