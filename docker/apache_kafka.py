"""Apache Kafka for demos and tests: the jars that `make jars` fetches, in KRaft mode on loopback.

The brokers get the settings of compose.yaml, with this machine's addresses and paths.
"""

from __future__ import annotations

import random
import shlex
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import yaml

HERE = Path(__file__).resolve().parent
JARS = HERE.parent / ".jars" / "kafka"
START_SECONDS = 300
# Small and quick to start, at some cost in top speed.
_JAVA = ["java", "-Xms64m", "-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def is_fetched() -> bool:
    return any(JARS.glob("kafka_*.jar")) and shutil.which("java") is not None


def compose_service(name: str, file: str = "compose.yaml") -> dict[str, Any]:
    return yaml.safe_load((HERE / file).read_text())["services"][name]


def compose_settings() -> dict[str, str]:
    """The broker's properties, which its image makes from the variables KAFKA_*."""
    return {
        name.removeprefix("KAFKA_").lower().replace("_", "."): str(value)
        for name, value in compose_service("kafka")["environment"].items()
    }


def java(main_class: str, *arguments: object) -> list[str]:
    return [*_JAVA, "-cp", str(JARS / "*"), main_class, *map(str, arguments)]


class ApacheKafka:
    """Running brokers, numbered from 1. Each is a controller too.

    `listeners` maps the names of more listeners to their security protocols.
    """

    API_VERSION = None  # clients can ask

    def __init__(
        self,
        folder: Path,
        n_brokers: int = 1,
        settings: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        self._folder, self.nodes = folder, range(1, n_brokers + 1)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        shared = compose_settings()
        for name, protocol in (listeners or {}).items():
            shared["listener.security.protocol.map"] += f",{name}:{protocol}"
            shared["listeners"] += f",{name}://"
            shared["advertised.listeners"] += f",{name}://"
        self._ports = {(n, name): free_port() for n in self.nodes for name in _names(shared["listeners"])}
        self.servers = ",".join(map(self.address, self.nodes))
        for node in self.nodes:
            properties = shared | self._placed(node, shared) | dict(settings or {})
            self._file(node, "properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        self._format()
        try:
            self.come_up()
        except BaseException:
            self.close()
            raise

    def address(self, node: int = 1, listener: str = "HOST") -> str:
        return f"127.0.0.1:{self._ports[node, listener]}"

    def log_folder(self, topic: str, partition: int, node: int = 1) -> Path:
        return self._file(node, "data") / f"{topic}-{partition}"

    def come_up(self, *nodes: int) -> None:
        """Start those of these brokers, or of all, that are down, and wait until they serve."""
        starting = [node for node in nodes or self.nodes if node not in self._processes]
        for node in starting:
            with self._file(node, "log").open("wb") as log:
                # In its own process group a broker misses the terminal's Ctrl-C, and so outlives its clients.
                self._processes[node] = subprocess.Popen(
                    java("kafka.Kafka", self._file(node, "properties")),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
        for node in starting:
            self._wait_for_start(node)

    def go_down(self, *nodes: int, gently: bool = False) -> None:
        """Kill these brokers, or all. Gently, a broker first hands its partitions over. The data stays."""
        for node in nodes or list(self._processes):
            process = self._processes.pop(node)
            process.terminate() if gently else process.kill()
            process.wait()

    def run_health_check(self) -> None:
        """The compose file's check, which creates the demo's topic."""
        check = compose_service("kafka")["healthcheck"]["test"]
        script, *arguments = shlex.split(check.replace("kafka:19092", self.address(listener="INTERNAL")))
        main_class = {"kafka-topics.sh": "org.apache.kafka.tools.TopicCommand"}[Path(script).name]
        subprocess.run(java(main_class, *arguments), check=True, capture_output=True)

    def close(self) -> None:
        self.go_down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _file(self, node: int, suffix: str) -> Path:
        return self._folder / f"broker-{node}.{suffix}"

    def _placed(self, node: int, shared: Mapping[str, str]) -> dict[str, str]:
        """The settings that hold an address or a path."""
        return {
            "node.id": str(node),
            "log.dirs": self._file(node, "data").as_posix(),
            "controller.quorum.voters": ",".join(
                f"{voter}@{self.address(voter, shared['controller.listener.names'])}" for voter in self.nodes
            ),
            **{
                key: ",".join(f"{name}://{self.address(node, name)}" for name in _names(shared[key]))
                for key in ("listeners", "advertised.listeners")
            },
        }

    def _format(self) -> None:
        arguments = ["format", f"--cluster-id={uuid.uuid4().hex[:21]}A", "--config"]
        for node in self.nodes:
            command = java("kafka.tools.StorageTool", *arguments, self._file(node, "properties"))
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"Kafka's storage was not formatted:\n{done.stdout}{done.stderr}")

    def _wait_for_start(self, node: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while "Kafka Server started" not in (log := self._file(node, "log").read_text(errors="replace")):
            if self._processes[node].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka's broker {node} did not start:\n{log[-3000:]}")
            time.sleep(0.2)


def _names(listeners: str) -> list[str]:
    return [listener.partition(":")[0] for listener in listeners.split(",")]


def free_port() -> int:
    """A port that nothing else takes before its server is up, or while it is down.

    It is below the range that the system hands out, and is claimed among callers by holding its UDP twin.
    """
    while True:
        address = "127.0.0.1", random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(address)
            probe.bind(address)
            claim.detach()  # so it stays open until this process ends
            return address[1]
