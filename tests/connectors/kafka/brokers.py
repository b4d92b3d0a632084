"""Topics for tests. They are written and read with confluent-kafka, not with the client under test."""

import json
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from docker.embedded_broker import EmbeddedBroker
from tests.connectors.processes import PATIENCE, eventually


class RealBroker:
    """The embedded broker's interface, over a cluster's admin API."""

    def __init__(self, servers):
        self.servers = servers
        self._admin = AdminClient({"bootstrap.servers": servers})
        self._topics = set()

    def create_topic(self, topic, partitions):
        self._admin.create_topics([NewTopic(topic, partitions)])[topic].result()
        self._topics.add(topic)
        eventually(lambda: topic in self._admin.list_topics(timeout=PATIENCE).topics)

    def delete_topic(self, topic):
        self._admin.delete_topics([topic])[topic].result()
        self._topics.remove(topic)
        eventually(lambda: topic not in self._admin.list_topics(timeout=PATIENCE).topics)

    def delete_records(self, topic, partition, before):
        for deletion in self._admin.delete_records([TopicPartition(topic, partition, before)]).values():
            deletion.result()

    def close(self):
        for topic in list(self._topics):
            self.delete_topic(topic)


class Cluster:
    def __init__(self, servers):
        self.is_real = bool(servers)
        self.broker = RealBroker(servers) if servers else EmbeddedBroker()
        self.options = {} if servers else {"api_version": EmbeddedBroker.API_VERSION}
        self.flags = [f"--kafka-option={key}={value}" for key, value in self.options.items()]
        self.config = {"bootstrap.servers": self.broker.servers, "log_level": 0}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.broker.close()

    def topic(self, partitions=1, name=None):
        topic = Topic(self, name or f"streambnc-test-{uuid.uuid4().hex[:12]}", partitions)
        self.broker.create_topic(topic.name, partitions)
        return topic


class Topic:
    def __init__(self, cluster, name, partitions):
        self.cluster, self.name, self.partitions = cluster, name, partitions
        self.url = f"kafka://{cluster.broker.servers}/{name}"

    def send(self, messages, *, partition=None, keys=None, timestamp=0, **config):
        """Deal the messages (dicts, or raw bytes) round the partitions, unless one is named."""
        producer = Producer({**self.cluster.config, "batch.num.messages": 500, **config})
        for index, message in enumerate(messages):
            producer.produce(
                self.name,
                json.dumps(message).encode() if isinstance(message, dict) else message,
                keys[index] if keys else None,
                partition=index % self.partitions if partition is None else partition,
                timestamp=timestamp,
            )
        assert producer.flush(PATIENCE) == 0

    def recreate(self, partitions=None):
        self.partitions = partitions or self.partitions
        self.cluster.broker.delete_topic(self.name)
        self.cluster.broker.create_topic(self.name, self.partitions)

    def read(self):
        """Every (key, decoded value) in the topic."""
        consumer = self._consumer("reader")
        consumer.assign([TopicPartition(self.name, p, OFFSET_BEGINNING) for p in range(self.partitions)])
        messages, ended = [], set()
        while len(ended) < self.partitions:
            message = consumer.poll(PATIENCE)
            if not message.error():
                messages.append((message.key(), json.loads(message.value())))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
        consumer.close()
        return messages

    def committed(self, group):
        consumer = self._consumer(group)
        found = consumer.committed([TopicPartition(self.name, p) for p in range(self.partitions)], PATIENCE)
        consumer.close()
        return [max(0, partition.offset) for partition in found]

    def _consumer(self, group):
        settings = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        return Consumer({**self.cluster.config, "group.id": group, **settings})
