"""The Docker demo, as far as it can be checked without a Docker engine."""

import contextlib
import json
import re
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

import streambnc as sb
from docker.apache_kafka import compose_service, free_port
from tests.connectors.kafka.brokers import need_apache_kafka
from tests.connectors.processes import PATIENCE, ROOT
from tests.skips import is_ci

DOCKER = ROOT / "docker"


def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    return pytest.skip("needs Docker Compose 2 or later; no engine is needed")


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    command = [
        *compose_command(),
        "-f",
        DOCKER / "compose.yaml",
        "--profile",
        "*",
        "config",
        "--format",
        "json",
    ]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    services = json.loads(checked.stdout)["services"]
    assert {"kafka", "producer", "learner", "predictor"} <= services.keys()
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        if build := service.get("build"):
            assert Path(build["context"], build["dockerfile"]).is_file()


def test_the_image_copies_files_that_exist_and_is_not_root():
    dockerfile = (DOCKER / "Dockerfile").read_text()
    copied = [
        name for line in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.M) for name in line.split()
    ]
    assert copied
    assert all((ROOT / name).exists() for name in copied)
    assert re.findall(r"^USER (.+)", dockerfile, re.M)[-1] not in ("root", "0")


def test_the_fetched_broker_is_the_compose_files():
    version = compose_service("kafka")["image"].removeprefix("apache/kafka:")
    pom = (DOCKER / "maven" / "kafka.xml").read_text()
    assert re.findall(r"<artifactId>kafka[-_].*\s+<version>(.*)<", pom) == [version, version]


@pytest.mark.java
def test_the_compose_files_commands_work_together(tmp_path, monkeypatch):
    if is_ci():
        need_apache_kafka()
    monkeypatch.syspath_prepend(DOCKER)
    import run_without_docker

    port, deadline, shown = free_port(), time.monotonic() + 2 * PATIENCE, {}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def all_have_worked():
        assert time.monotonic() < deadline
        with (
            contextlib.suppress(OSError),
            direct.open(f"http://127.0.0.1:{port}/status", timeout=5) as answer,
        ):
            shown.update(json.load(answer))
        if not shown.get("predictions"):
            return False
        # On a busy machine the first hundreds of events come before any model, and are not scored.
        return shown["learner"]["rows"] > 100 and shown["learner"]["rolling"]["log_loss"]

    statuses = run_without_docker.run(tmp_path, port, all_have_worked)
    assert statuses == {"producer": 0, "learner": 0, "predictor": 0}
    assert shown["learner"]["join"]["waiting"]
    assert shown["rejected"] == 0
    model = sb.load(tmp_path / "loans.sbnc")
    assert model.classes == ["approved", "declined"]
    assert "applicant.salary" in model.structure and "id" not in model.structure
