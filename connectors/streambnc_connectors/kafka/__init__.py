"""Kafka topics as sources of rows."""

from importlib.util import find_spec

from streambnc.errors import missing_extra
from streambnc_connectors.errors import DataLossError, KafkaError

if find_spec("kafka") is None:
    raise ImportError(missing_extra("Kafka", "kafka"), name="kafka")

from streambnc_connectors.kafka.source import KafkaSource

__all__ = ["DataLossError", "KafkaError", "KafkaSource"]
