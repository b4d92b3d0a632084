"""Fetch Apache Kafka, the connector for this Python's pyspark, and ONNX Runtime, through Maven into .jars."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).resolve().parent
JARS = HERE.parent / ".jars"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def fetch(name, pom, **properties):
    """A folder appears only once it is whole, and keeps a copy of the pom that it was made from."""
    folder, pom = JARS / name, HERE / "maven" / pom
    if (folder / pom.name).exists() and (folder / pom.name).read_bytes() == pom.read_bytes():
        return
    if not shutil.which("mvn"):
        sys.exit("Apache Kafka is fetched through Maven, and there is no mvn on PATH")
    print(f"fetching {folder}", flush=True)
    JARS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=JARS) as scratch:
        fetched = Path(scratch, name)
        settings = [f"-D{key}={value}" for key, value in (properties | {"outputDirectory": fetched}).items()]
        if subprocess.run(
            ["mvn", "--quiet", "--batch-mode", "-f", pom, COPY_DEPENDENCIES, *settings]
        ).returncode:
            sys.exit(f"Maven could not fetch {name}")
        shutil.copy(pom, fetched)
        shutil.rmtree(folder, ignore_errors=True)
        fetched.rename(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-spark", action="store_true", help="fetch the broker alone")
    no_spark = parser.parse_args().no_spark
    fetch("kafka", "kafka.xml")
    if not no_spark:
        version = distribution("pyspark").version
        fetch(f"spark-{version}", "spark.xml", spark=version, scala="2.12" if version < "4" else "2.13")
        fetch("onnx", "onnx.xml")


if __name__ == "__main__":
    main()
