from contextlib import closing

import pytest

pytest.importorskip("kafka", reason="needs the kafka extra")
pytest.importorskip("confluent_kafka", reason="needs the dev extra")

from docker.embedded_broker import EmbeddedBroker
from tests.cli.running import cli
from tests.connectors.kafka.brokers import Cluster, need_apache_kafka
from tests.connectors.processes import launch

__all__ = ["cli", "launch"]


@pytest.fixture
def cluster(broker):
    yield Cluster(broker)
    broker.come_up()


@pytest.fixture
def real_cluster(cluster):
    need_apache_kafka()
    return cluster


@pytest.fixture
def mock_cluster():
    """A second cluster, which like Kafka before 2.8 has no topic ids."""
    with closing(EmbeddedBroker()) as mock:
        yield Cluster(mock)
