"""The commands and code of docs/kafka.md, on the test broker and the demo's messages."""

import functools
import itertools
import re

import pytest

from docker import produce_loans
from streambnc_connectors.kafka import KafkaSource
from tests.connectors.processes import ROOT

BLOCKS = re.findall(r"```text\n(.*?)```", (ROOT / "docs" / "kafka.md").read_text(encoding="utf-8"), re.S)
N_LEARNABLE = 1188  # of 1,200 messages, 11 have no decision, and one is broken


@pytest.fixture
def loans(cluster):
    topic, applications = cluster.topic(2), itertools.islice(produce_loans.applications(1200), 1200)
    topic.send([produce_loans.message(n, x, y) for n, (x, y) in enumerate(applications, start=1)])
    return topic


def test_from_a_topic_to_a_queried_model(cluster, loans, cli):
    (block,) = [block for block in BLOCKS if block.startswith("streambnc ")]
    predictions = cluster.topic()
    block = block.replace("kafka://localhost:9092/loans", loans.url)
    block = block.replace("kafka://localhost:9092/predictions", predictions.url)
    results = [
        cli(line.removeprefix("streambnc"), *(cluster.flags if "kafka://" in line else ()))
        for line in block.splitlines()
    ]
    assert [result.status for result in results] == [0, 0, 0, 0], [result.err for result in results]
    assert f"{N_LEARNABLE:,} learned" in results[1].out
    assert "approved" in results[2].out
    assert len(predictions.read()) == 1200


def test_from_python(cluster, loans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_options = functools.partial(KafkaSource, client_options=cluster.options)
    monkeypatch.setattr("streambnc_connectors.kafka.KafkaSource", with_options)
    code = "".join(block for block in BLOCKS if block.startswith(("import ", "from ")))
    names = {}
    exec(code.replace("kafka://localhost:9092/loans", loans.url), names)
    assert names["model"].n_rows == names["run"].model.n_rows == N_LEARNABLE
