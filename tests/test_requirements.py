import tomllib
from pathlib import Path


def test_a_plain_install_lifts_pandas_with_numpy():
    """A cluster has its own pyspark, so no extra is installed there, and pgmpy would keep an old pandas."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (floor,) = [each.partition(">=")[2] for each in project["dependencies"] if each.startswith("pandas")]
    assert tuple(map(int, floor.split("."))) >= (2, 2, 2)  # the first that is built for numpy 2
