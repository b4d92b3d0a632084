"""Each patch of kafka-python, by what goes wrong without it. test_records.py has those of `BatchReader`."""

import select
import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaConsumer

from streambnc_connectors.kafka import KafkaError, KafkaSource, patches
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.connection import Connection
from streambnc_connectors.kafka.options import ClientOptions
from streambnc_connectors.kafka.sinks import TopicSink
from tests.connectors.kafka.reading import numbered, read
from tests.connectors.processes import PATIENCE, eventually


def connected(topic, **options):
    return closing(Connection(Address.parse(topic.url), ClientOptions(topic.cluster.options | options)))


@pytest.mark.parametrize("api_version", [None, "2.3"])
def test_a_failed_connection_leaves_no_thread_behind(mock_cluster, api_version):
    topic = mock_cluster.topic()
    mock_cluster.broker.go_down()
    before = set(threading.enumerate())
    with pytest.raises(KafkaError, match="cannot connect to Kafka"):
        read(topic, client={"bootstrap_timeout_ms": 300, "api_version": api_version})
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_writer_that_cannot_deliver_leaves_no_thread_behind(mock_cluster):
    topic, before = mock_cluster.topic(), set(threading.enumerate())
    writer = TopicSink(topic.url, mock_cluster.options | {"enable_idempotence": False})
    mock_cluster.broker.go_down()
    writer.send(b"{}")
    writer.close()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_reading_creates_no_topic_where_the_broker_would(mock_cluster):
    url, options = f"{mock_cluster.topic().url}x", mock_cluster.options | {"bootstrap_timeout_ms": 3000}
    with KafkaSource(url, client_options=options) as source, pytest.raises(KafkaError, match="has no topic"):
        next(source.chunks())


def test_what_a_broker_says_before_it_disconnects_is_read():
    # The client's own connections go to `silent`, so that the one accepted below is ours.
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(("127.0.0.1", 0)) as silent:
        node = SimpleNamespace(host="127.0.0.1", port=server.getsockname()[1])
        config = {"bootstrap_servers": f"127.0.0.1:{silent.getsockname()[1]}", "api_version": (2, 3)}
        with patches.connecting(KafkaConsumer, config) as (consumer, _), consumer:
            transport = consumer._manager.run(consumer._manager._build_transport, node)
            with server.accept()[0] as broker:
                broker.sendall(b"Authentication failed")
            select.select([transport._sock], [], [], PATIENCE)
            assert transport._sock_recv() == (b"Authentication failed", None)
            eventually(lambda: transport._sock_recv()[1])
            transport._sock.close()


def test_the_leader_epoch_outlasts_a_seek_and_empty_fetches(real_cluster):
    topic = real_cluster.topic()
    topic.send(numbered(0, 10))
    with connected(topic, enable_incremental_fetch_sessions=False) as connection:
        assert connection.epoch_end(0, 0) == (10, 0)
        connection.read_from({0: 10}, epochs={0: 0})
        eventually(lambda: not connection.poll(0.1, 10) and connection.high_water(0))
        assert connection.position(0) == (10, 0)


def test_fetches_tell_where_an_open_transaction_begins(real_cluster):
    topic = real_cluster.topic()
    topic.send(numbered(0, 3))
    producer = topic.transactional_producer()
    topic.transact(producer, numbered(3, 8), None)
    with connected(topic) as connection:
        connection.read_from({0: 0}, epochs={})
        eventually(lambda: connection.poll(0.1, 10))
        assert (connection.fetched_ends, connection.high_water(0)) == ({0: 3}, 8)
    producer.abort_transaction()
