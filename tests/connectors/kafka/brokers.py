"""Clusters and topics for tests. They are managed with confluent-kafka, not with the client under test."""

import json
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from docker import apache_kafka
from tests.connectors.processes import PATIENCE, eventually, need

# Little memory, and chores that are done at once.
QUICK = {
    "auto.create.topics.enable": "false",
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "log.initial.task.delay.ms": 100,
    "log.retention.check.interval.ms": 500,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}


def need_apache_kafka():
    need(apache_kafka.is_fetched(), "Apache Kafka itself: install Java and Maven, and run `make jars`")


def answered(futures):
    return [future.result(PATIENCE) for future in futures.values()]


class Cluster:
    """Apache Kafka or the embedded mock, with what a test's clients need to reach it."""

    def __init__(self, broker):
        self.broker, self.is_real = broker, isinstance(broker, apache_kafka.ApacheKafka)
        # A busy machine can be slower than the product's own patience.
        self.options = {"bootstrap_timeout_ms": 60_000}
        if broker.API_VERSION:
            self.options["api_version"] = broker.API_VERSION
        self.flags = [f"--kafka-option={key}={value}" for key, value in self.options.items()]
        self.config = {"bootstrap.servers": broker.servers, "log_level": 0, "reconnect.backoff.max.ms": 500}

    def admin(self, request, *arguments, **settings):
        """One request, from a client that no outage has made wary."""
        client = AdminClient(self.config)
        return answered(getattr(client, request)(*arguments, **settings))

    def topic(self, partitions=1, name=None, **settings):
        """`settings` are those of confluent-kafka's NewTopic."""
        topic = Topic(self, name or f"streambnc-test-{uuid.uuid4().hex[:12]}", partitions)
        topic.create(**settings)
        return topic


class Topic:
    def __init__(self, cluster, name, partitions):
        self.cluster, self.name, self.partitions = cluster, name, partitions
        self.url = f"kafka://{cluster.broker.servers}/{name}"

    def create(self, **settings):
        if not self.cluster.is_real:
            return self.cluster.broker.create_topic(self.name, self.partitions)
        self.cluster.admin("create_topics", [NewTopic(self.name, self.partitions, **settings)])
        return self.wait_until_whole()

    def recreate(self, partitions=None):
        self.partitions = partitions or self.partitions
        if self.cluster.is_real:
            self.cluster.admin("delete_topics", [self.name])
            eventually(lambda: not self.describe())
        else:
            self.cluster.broker.delete_topic(self.name)
        self.create()

    def grow(self, partitions):
        self.partitions = partitions
        self.cluster.admin("create_partitions", [NewPartitions(self.name, partitions)])
        self.wait_until_whole()

    def delete_records(self, partition, before):
        if self.cluster.is_real:
            self.cluster.admin("delete_records", [TopicPartition(self.name, partition, before)])
        else:
            self.cluster.broker.delete_records(self.name, partition, before)

    def describe(self):
        """Each partition's leader and replicas, by its number."""
        found = AdminClient(self.cluster.config).list_topics(timeout=PATIENCE).topics.get(self.name)
        return found.partitions if found else {}

    def wait_until_whole(self):
        def is_whole():
            found = self.describe().values()
            return [p.leader > 0 and len(p.isrs) == len(p.replicas) for p in found] == [
                True
            ] * self.partitions

        eventually(is_whole)

    def producer(self, **config):
        usual = {"batch.num.messages": 500, "enable.idempotence": self.cluster.is_real}
        return Producer({**self.cluster.config, **usual, **config})

    def transactional_producer(self, name="writer"):
        """It fences off an earlier one of the same name, whose open transaction is aborted."""
        producer = self.producer(
            **{"transactional.id": f"{self.name}-{name}", "transaction.timeout.ms": 900_000}
        )
        producer.init_transactions(PATIENCE)
        return producer

    def send(self, messages, *, partition=None, keys=None, headers=None, timestamp=0, producer=None):
        """Deal the messages (dicts, or raw bytes) round the partitions, unless one is named."""
        producer, errors = self.producer() if producer is None else producer, []
        producer.list_topics(self.name, PATIENCE)  # else its first look at a topic takes a second
        for index, message in enumerate(messages):
            producer.produce(
                self.name,
                json.dumps(message).encode() if isinstance(message, dict) else message,
                keys[index] if keys else None,
                partition=index % self.partitions if partition is None else partition,
                headers=headers[index] if headers else None,
                timestamp=timestamp[index] if isinstance(timestamp, list) else timestamp,
                on_delivery=lambda error, _: error and errors.append(error),
            )
        assert producer.flush(PATIENCE) == 0
        if errors:
            raise KafkaException(errors[0])

    def transact(self, producer, messages, ending="commit", **how):
        """Send the messages in a transaction, which is committed, aborted, or left open by None."""
        producer.begin_transaction()
        self.send(messages, producer=producer, **how)
        if ending:
            getattr(producer, f"{ending}_transaction")(PATIENCE)

    def wait_until_decided(self):
        """A transaction's markers reach the partitions only after its producer has been answered."""
        eventually(lambda: self.offsets("read_committed") == self.offsets("read_uncommitted"))

    def offsets(self, isolation="read_uncommitted"):
        """Each partition's first offset and end."""
        consumer = self._consumer("watcher", **{"isolation.level": isolation})
        found = [consumer.get_watermark_offsets(named, PATIENCE) for named in self._partitions()]
        consumer.close()
        return found

    def read(self):
        """Every committed (key, decoded value) in the topic."""
        consumer = self._consumer("reader")
        consumer.assign(self._partitions(OFFSET_BEGINNING))
        messages, ended = [], set()
        while len(ended) < self.partitions:
            message = consumer.poll(PATIENCE)
            if not message.error():
                messages.append((message.key(), message.value() and json.loads(message.value())))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
        consumer.close()
        return messages

    def committed(self, group):
        consumer = self._consumer(group)
        found = consumer.committed(self._partitions(), PATIENCE)
        consumer.close()
        return [max(0, partition.offset) for partition in found]

    def _partitions(self, *offset):
        return [TopicPartition(self.name, partition, *offset) for partition in range(self.partitions)]

    def _consumer(self, group, **config):
        settings = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        return Consumer({**self.cluster.config, "group.id": group, **settings, **config})
