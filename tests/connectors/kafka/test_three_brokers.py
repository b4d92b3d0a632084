"""Leaders that move, go missing or lose messages, and learners killed amid it all.

`make kafka-kills` runs the last test with 100 kills.
"""

import itertools
import logging
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import KafkaException

import streambnc as sb
from docker.apache_kafka import ApacheKafka
from streambnc_connectors.kafka import DataLossError
from tests.cli.running import learned, weather
from tests.connectors.kafka.brokers import QUICK, Cluster, need_apache_kafka
from tests.connectors.kafka.reading import assert_learned, idle_until, learn, numbered, read, source_of, take
from tests.connectors.processes import PATIENCE, eventually

KILLS = int(os.environ.get("STREAMBNC_KILLS", 12))
KILLS_A_RESTART = 6
REPLICATED = {
    "auto.leader.rebalance.enable": "false",
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "unclean.leader.election.interval.ms": 1000,
}


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    need_apache_kafka()
    with ApacheKafka(tmp_path_factory.mktemp("three"), 3, QUICK | REPLICATED) as kafka:
        yield kafka


@pytest.fixture
def cluster(brokers):
    yield Cluster(brokers)
    brokers.come_up()


def test_a_leader_that_moves_is_followed_and_a_missing_one_is_waited_for(cluster, launch, caplog):
    caplog.set_level(logging.INFO, "streambnc_connectors")
    # When broker 1 stops, partition 0 moves to broker 2, and partition 1 has nowhere to go.
    moved = cluster.topic(1, replica_assignment=[[1, 2, 3]])
    topic, unread = (cluster.topic(2, replica_assignment=[[2], [1]]) for _ in range(2))
    for each in (moved, topic):
        each.send(numbered(0, 10))
    unread.send(weather(300))
    _, position = read(topic)
    topic.send(numbered(10, 12), partition=1)
    complaint = "partition 1 of topic {} has no leader; waiting for it"
    with source_of(moved, until_end=False) as one, source_of(topic, until_end=False) as other:
        following, running = one.chunks(), other.chunks()
        assert (take(following, 10), take(running, 12)) == (list(range(10)), list(range(12)))
        cluster.broker.go_down(1, gently=True)
        moved.send(numbered(10, 20))
        assert take(following, 10) == list(range(10, 20))

        idle_until(running, lambda: complaint.format(topic.name) in caplog.text)
        learner = launch(learn(unread, "--until-end"))
        learner.wait_for(lambda: complaint.format(unread.name) in learner.output)
        topic.send(numbered(12, 15), partition=0)
        assert take(running, 3) == [12, 13, 14]
        with source_of(topic, until_end=False) as third:
            restarted = third.chunks(position)
            assert take(restarted, 3) == [12, 13, 14]
            cluster.broker.come_up(1)
            topic.send(numbered(15, 17), partition=1)
            assert take(restarted, 4) == [10, 11, 15, 16]
        assert take(running, 2) == [15, 16]
    assert "Kafka is back" in caplog.text
    assert learner.wait() == 0, learner.output
    assert sb.load("m.sbnc").n_rows == 300


def test_an_unclean_election_is_noticed_and_no_row_counts_twice(cluster, cli):
    rows = [row | {"n": n} for n, row in enumerate(weather(1020))]
    topic = cluster.topic(1, replica_assignment=[[1, 2]], config={"unclean.leader.election.enable": "true"})
    command = "--until-end --json --ignore n"
    topic.send(rows[:990])
    topic.wait_until_whole()
    cluster.broker.go_down(2, gently=True)
    topic.send(rows[990:1000])
    assert cli(learn(topic, command)).json["rows"] == 1000
    # Without sessions every idle fetch is answered, and that is when kafka-python forgets the epoch.
    with source_of(topic, {"enable_incremental_fetch_sessions": False}, until_end=False) as source:
        chunks = source.chunks()
        take(chunks, 1000)
        polls = itertools.count()
        idle_until(chunks, lambda: next(polls) == 5)
        cluster.broker.go_down(1)
        cluster.broker.come_up(2)
        eventually(lambda: topic.describe()[0].leader == 2)
        topic.send(rows[1000:])  # the log was cut by 10, and now grows by 20
        evidence = "unclean leader election.*partition 0 was read to 1,000 but cut at 990"
        with pytest.raises(DataLossError, match=evidence):
            take(chunks, 1)
    assert "partition 0 was read to 1,000 but cut at 990. Pass --accept" in cli(learn(topic, command)).error
    result = cli(learn(topic, command), "--accept-data-loss")
    assert "cut at 990. Going on" in result.err
    assert result.json["new_rows"] == 20
    assert_learned(weather(1020))


def write_transactions(topic, stop):
    """Commit about two batches in three, whatever the brokers do. Return the committed rows, and the rest."""
    producer, draw = topic.transactional_producer(), random.Random(0)
    committed, aborted = [], []

    def finished(ending):
        """Whether the transaction ended in that way. If not, it has to be aborted."""
        while True:
            try:
                ending(PATIENCE)
                return True
            except KafkaException as error:
                if error.args[0].txn_requires_abort():
                    return False
                if not error.args[0].retriable():
                    raise

    for batch in itertools.takewhile(lambda _: not stop.wait(0.1), itertools.count()):
        size = draw.randrange(1, 60)
        rows = [{"batch": f"b{batch}", "place": f"p{n}", "play": draw.choice("xyz")} for n in range(size)]
        try:
            topic.transact(producer, rows, None)
            is_committed = draw.random() < 0.7 and finished(producer.commit_transaction)
        except KafkaException:
            is_committed = False
        assert is_committed or finished(producer.abort_transaction)
        (committed if is_committed else aborted).extend(rows)
    return committed, aborted


def test_killed_learners_count_each_committed_message_once_while_brokers_restart(cluster, launch, cli):
    topic = cluster.topic(6, replication_factor=3, config={"min.insync.replicas": "2"})
    command = f"learn {topic.url} --target play --model nb --no-score --out m.sbnc --resume " + " ".join(
        cluster.flags
    )
    draw, stop, n_restarts = random.Random(0), threading.Event(), 0

    def kill_learners(count):
        for _ in range(count):
            assert not writing.done(), writing.result()
            learner = launch(command, "--checkpoint-every=40", "--checkpoint-seconds=0.2")
            assert learner.kill_at_work("m.sbnc", draw) == -signal.SIGKILL, learner.output

    with ThreadPoolExecutor(2) as background:
        writing = background.submit(write_transactions, topic, stop)
        try:
            for done in range(0, KILLS, KILLS_A_RESTART):
                count, node = min(KILLS_A_RESTART, KILLS - done), topic.describe()[n_restarts % 6].leader
                going = background.submit(cluster.broker.go_down, node, gently=n_restarts % 2 == 1)
                kill_learners(count // 2)
                going.result()
                coming = background.submit(cluster.broker.come_up, node)
                kill_learners(count - count // 2)
                coming.result()
                topic.wait_until_whole()
                n_restarts += 1
        finally:
            stop.set()
    committed, aborted = writing.result()
    topic.wait_until_decided()

    result = cli(command, "--until-end", "--json").json
    print(f"{KILLS} kills, {n_restarts} restarts, {len(committed):,} committed, {len(aborted):,} aborted")
    assert aborted
    assert result["new_rows"] < len(committed), "the killed learners should have made progress"
    assert (result["rows"], result["rejected"], result["lag"]) == (len(committed), 0, 0)
    # A batch and a place name one message, so one too few or too many would move its probabilities.
    model, expected = sb.load("m.sbnc"), learned(sb.NaiveBayesClassifier(), committed)
    every = pa.Table.from_pylist(committed + aborted).drop_columns("play")
    assert model.classes == expected.classes
    np.testing.assert_allclose(model._score(every).probabilities, expected._score(every).probabilities, 1e-12)
