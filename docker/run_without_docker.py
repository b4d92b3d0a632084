"""Run the compose file's producer, learner and predictor on an embedded broker, until Ctrl-C.

The commands are read from compose.yaml. Only addresses and paths change, and the broker's version is named.
"""

import argparse
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import yaml
from embedded_broker import EmbeddedBroker

HERE = Path(__file__).resolve().parent
TOPICS = ("loans", "predictions")
PARTITIONS = 4


def local_command(service, servers, folder):
    """A service's command, as it has to be on this machine."""
    command = yaml.safe_load((HERE / "compose.yaml").read_text())["services"][service]["command"]
    places = {"/data": str(folder), "/opt/demo": str(HERE), "0.0.0.0:9108": "127.0.0.1:0"}
    program, *arguments = shlex.split(command.replace("kafka:19092", servers))
    for index, argument in enumerate(arguments):
        if place := next((place for place in places if argument.startswith(place)), None):
            arguments[index] = places[place] + argument.removeprefix(place)
    if program == "python":
        return [sys.executable, *arguments, f"--api-version={EmbeddedBroker.API_VERSION}"]
    return [
        sys.executable,
        "-m",
        program,
        *arguments,
        f"--kafka-option=api_version={EmbeddedBroker.API_VERSION}",
    ]


def run(folder, is_over):
    """Run the services until `is_over()`, or until one fails. Return their exit statuses."""
    (folder / "report").mkdir(parents=True, exist_ok=True)
    services = {}
    with closing(EmbeddedBroker()) as broker, ExitStack() as running:

        def start(service):
            command = local_command(service, broker.servers, folder)
            print(f"{service}: {shlex.join(command)}", flush=True)
            # In its own session a service misses the terminal's Ctrl-C, and gets just our one signal.
            services[service] = process = subprocess.Popen(command, start_new_session=True)
            running.callback(process.wait)
            running.callback(process.terminate)

        for topic in TOPICS:
            broker.create_topic(topic, PARTITIONS)
        start("producer")
        start("learner")
        try:
            while not is_over() and all(process.poll() is None for process in services.values()):
                if "predictor" not in services and (folder / "loans.sbnc").exists():
                    start("predictor")
                time.sleep(0.2)
        except KeyboardInterrupt:
            pass
    return {service: process.returncode for service, process in services.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    seconds = parser.parse_args().seconds

    # The broker's messages go when it does, so each demo starts a new model.
    Path("streambnc-demo").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="kafka-", dir="streambnc-demo")).resolve()
    report = (folder / "report" / "index.html").as_uri()
    print(f"The report will be at {report}\nStop with Ctrl-C.", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    deadline = time.monotonic() + seconds
    statuses = run(folder, lambda: time.monotonic() > deadline)
    # A service that was still starting up is ended by the signal itself, and that is no failure.
    if failed := [service for service, status in statuses.items() if status not in (0, -signal.SIGTERM)]:
        sys.exit(f"the {' and the '.join(failed)} failed")
    print(f"The report is at {report}\nTry: streambnc inspect {folder / 'loans.sbnc'}")


if __name__ == "__main__":
    main()
