"""The test broker: an embedded one, or the real one that STREAMBNC_KAFKA=host:port names."""

import os

import pytest

pytest.importorskip("kafka", reason="needs the kafka extra")
pytest.importorskip("confluent_kafka", reason="needs the dev extra")

from tests.cli.running import cli
from tests.connectors.kafka.brokers import Cluster
from tests.connectors.processes import launch

__all__ = ["cli", "launch"]


@pytest.fixture
def cluster():
    with Cluster(os.environ.get("STREAMBNC_KAFKA")) as cluster:
        yield cluster


@pytest.fixture
def own_cluster():
    """Always embedded, for tests that take the broker down."""
    with Cluster(None) as cluster:
        yield cluster
