"""A stand-in where Apache Kafka has not been fetched: librdkafka's mock cluster, from confluent-kafka.

It listens on a free loopback port, in a native thread of this process, and keeps about 5 MiB a partition.
"""

from __future__ import annotations

import ctypes
from importlib.metadata import files


class EmbeddedBroker:
    # kafka-python cannot negotiate a protocol version with the mock, so clients have to name one.
    API_VERSION = "2.3"

    def __init__(self) -> None:
        import confluent_kafka  # noqa: F401  (loads the libraries that librdkafka needs)

        library = next(file for file in files("confluent-kafka") or () if file.name.startswith("librdkafka"))
        lib = self._lib = ctypes.CDLL(str(library.locate()))
        for function in (lib.rd_kafka_conf_new, lib.rd_kafka_new, lib.rd_kafka_mock_cluster_new):
            function.restype = ctypes.c_void_p
        lib.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        error = (ctypes.create_string_buffer(512), ctypes.c_size_t(512))
        config = ctypes.c_void_p(lib.rd_kafka_conf_new())
        lib.rd_kafka_conf_set(config, b"log_level", b"0", *error)
        self._client = ctypes.c_void_p(lib.rd_kafka_new(0, config, *error))
        self._cluster = ctypes.c_void_p(lib.rd_kafka_mock_cluster_new(self._client, 1))
        self.servers: str = lib.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def create_topic(self, topic: str, partitions: int) -> None:
        self._call("topic_create", topic.encode(), partitions, 1)

    def delete_topic(self, topic: str) -> None:
        self._call("topic_delete", topic.encode())

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        self._call("partition_delete_records", topic.encode(), partition, ctypes.c_int64(before))

    def go_down(self) -> None:
        """Drop all connections and refuse new ones. The port and the data stay."""
        self._call("broker_set_down", 1)

    def come_up(self) -> None:
        self._call("broker_set_up", 1)

    def close(self) -> None:
        self._lib.rd_kafka_mock_cluster_destroy(self._cluster)
        self._lib.rd_kafka_destroy(self._client)

    def _call(self, action: str, *arguments: object) -> None:
        if code := getattr(self._lib, f"rd_kafka_mock_{action}")(self._cluster, *arguments):
            raise RuntimeError(f"the embedded broker answered {action} with error {code}")
