"""The demo's Spark job, with Spark's own connector on Apache Kafka, killed twice."""

import itertools
import json
import os
import shlex
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress

import streambnc as sb
from docker import produce_loans
from docker.apache_kafka import compose_service
from streambnc_connectors import spark
from tests.connectors.processes import ROOT, eventually, file_version
from tests.connectors.spark.conftest import JARS, spark_submit
from tests.connectors.spark.streams import TIMEOUT

TWO_EXECUTORS = "local-cluster[2,1,1024]"


def compose_arguments(topic, folder, master):
    """The command of spark.yaml, with this machine's places and the connector that has been fetched."""
    program, *arguments = shlex.split(compose_service("spark", "spark.yaml")["command"])
    assert program == "spark-submit"
    package = arguments.index("--packages")
    arguments[package : package + 2] = ["--jars", JARS]
    places = {
        "local[2]": master,
        "/opt/demo": str(ROOT / "examples"),
        "/data": str(folder),
        "kafka://kafka:19092/loans": topic.url,
    }
    for place, here in places.items():
        arguments = [argument.replace(place, here) for argument in arguments]
    return arguments


def test_the_job_is_killed_twice_and_ends_with_the_committed_rows_once(cluster, home, tmp_path):
    topic, log, model_file = cluster.topic(4), tmp_path / "job.log", tmp_path / "model.sbnc"
    producer, committed = topic.transactional_producer(), []
    loans = (produce_loans.message(n, *loan) for n, loan in enumerate(produce_loans.applications(9999), 1))

    def send():
        for ending in ("commit", "abort", "commit"):
            messages = list(itertools.islice(loans, 600))
            topic.transact(producer, messages, ending)
            committed.extend(messages if ending == "commit" else ())
        topic.wait_until_decided()

    @contextmanager
    def job(master, *flags):
        command, environment = spark_submit(*compose_arguments(topic, tmp_path, master), *flags)
        environment = os.environ | environment | {"SPARK_HOME": str(home)}
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=tmp_path, env=environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the driver's Python, and every JVM
            process.wait()

    def wait_for(process, condition):
        eventually(lambda: condition() or process.poll() is not None, TIMEOUT)
        assert process.poll() is None, log.read_text()

    send()
    with job(TWO_EXECUTORS) as process:  # killed as it has saved a batch, about when Spark commits it
        wait_for(process, lambda: file_version(model_file))
    send()
    with job("local[2]") as process:  # killed as it has planned the next
        wait_for(process, (tmp_path / "checkpoint" / "offsets" / "1").exists)
    send()
    topic.transact(producer, list(itertools.islice(loans, 600)), None)
    with job("local[2]", "--until-end") as process:
        assert process.wait(TIMEOUT) == 0, log.read_text()
    producer.abort_transaction()

    whole = [json.loads(message) for message in committed if message.endswith(b"}")]
    decisions = Counter(loan["decision"] for loan in whole if "decision" in loan)
    model = sb.load(model_file)
    status = spark.status(model)
    assert (status["rows"], status["unlabelled"]) == (decisions.total(), len(whole) - decisions.total())
    assert status["rejected"] == len(committed) - len(whole) > 0
    assert (model.n_rows, model._summary().classes) == (decisions.total(), decisions)
