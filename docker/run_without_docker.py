"""Run the compose file's broker, producer, learner and predictor on this machine, until Ctrl-C.

The commands and the broker's settings are read from compose.yaml, and only addresses and paths change.
Where `make jars` has not fetched Apache Kafka, an embedded mock stands in for it.
"""

import argparse
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import apache_kafka
import produce_loans
from embedded_broker import EmbeddedBroker

HERE = Path(__file__).resolve().parent


@contextmanager
def demo_broker():
    """A broker for the demo's topics, and the address that the services are to use."""
    if apache_kafka.is_fetched():
        print("starting Apache Kafka", flush=True)
        with tempfile.TemporaryDirectory() as folder, apache_kafka.ApacheKafka(Path(folder)) as kafka:
            kafka.run_health_check()
            yield kafka, kafka.address(listener="INTERNAL")
        return
    print("using a mock broker; with Java and Maven, `make jars` fetches Apache Kafka", flush=True)
    with closing(EmbeddedBroker()) as mock:
        for topic in (*produce_loans.TOPICS, "predictions"):
            mock.create_topic(topic, int(apache_kafka.compose_settings()["num.partitions"]))
        yield mock, mock.servers


def local_command(service, servers, folder, port, api_version):
    """A service's command, as it has to be on this machine."""
    command = apache_kafka.compose_service(service)["command"]
    places = {
        "/data": str(folder),
        "/opt/demo": str(HERE),
        "0.0.0.0:9108": "127.0.0.1:0",
        "0.0.0.0": "127.0.0.1",
        "8080": str(port),
        "http://predictor:8080": f"http://127.0.0.1:{port}",
    }
    program, *arguments = shlex.split(command.replace("kafka:19092", servers))
    for index, argument in enumerate(arguments):
        if place := next((place for place in places if argument.startswith(place)), None):
            arguments[index] = places[place] + argument.removeprefix(place)
    if program == "python":
        return [sys.executable, *arguments, *([f"--api-version={api_version}"] if api_version else ())]
    named_version = (
        [f"--kafka-option=api_version={api_version}"] if api_version and "learn" in arguments else ()
    )
    return [sys.executable, "-m", program, *arguments, *named_version]


def run(folder, port, is_over):
    """Run the services until `is_over()`, or until one fails. Return their exit statuses."""
    services = {}
    with demo_broker() as (broker, servers), ExitStack() as running:

        def start(service):
            command = local_command(service, servers, folder, port, broker.API_VERSION)
            print(f"{service}: {shlex.join(command)}", flush=True)
            # In its own session a service misses the terminal's Ctrl-C, and gets just our one signal.
            services[service] = process = subprocess.Popen(command, start_new_session=True)
            running.callback(process.wait)
            running.callback(process.terminate)

        start("producer")
        start("learner")
        while not is_over() and all(process.poll() is None for process in services.values()):
            if "predictor" not in services and (folder / "loans.sbnc").exists():
                start("predictor")
            time.sleep(0.2)
    return {service: process.returncode for service, process in services.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    seconds = parser.parse_args().seconds

    # The broker's messages go when it does, so each demo starts a new model.
    Path("streambnc-demo").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="kafka-", dir="streambnc-demo")).resolve()
    port = apache_kafka.free_port()
    print(
        f"The page will be at http://127.0.0.1:{port}/ once there is a model. Stop with Ctrl-C.", flush=True
    )
    signals, deadline = produce_loans.noted_signals(), time.monotonic() + seconds
    statuses = run(folder, port, lambda: signals or time.monotonic() > deadline)
    # A service that was still starting up is ended by the signal itself, and that is no failure.
    if failed := [service for service, status in statuses.items() if status not in (0, -signal.SIGTERM)]:
        sys.exit(f"the {' and the '.join(failed)} failed")
    print(f"Try: streambnc versions {folder / 'loans.sbnc'}")


if __name__ == "__main__":
    main()
