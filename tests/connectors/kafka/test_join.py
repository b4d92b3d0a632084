"""The join and the guard on topics. STREAMBNC_KILLS=20 kills the joiner that often."""

import os
import random
import signal
import time

import streambnc as sb
from tests.cli.running import assert_same_model, json_lines, learned, weather
from tests.connectors.join.offline import TIMEOUT, assert_holds, counted, offline_join, traffic
from tests.connectors.processes import file_version

KILLS = int(os.environ.get("STREAMBNC_KILLS", 3))


def join_of(events, labels):
    topics = f"{events.url} --labels {labels.url} --key id --target play --out m.sbnc --resume --model nb"
    return f"learn {topics} {' '.join(events.cluster.flags)}"


def test_a_killed_joiner_ends_as_an_offline_join_does(cluster, launch, cli):
    events, labels = traffic(KILLS * 500)
    topics, draw = (cluster.topic(3), cluster.topic(2)), random.Random(0)
    command = f"{join_of(*topics)} --time at --label-timeout {TIMEOUT}s --default-label no --hold 0"
    command += " --predictions p.jsonl --checkpoint-every 100 --kafka-option group_id=g"
    for life in range(KILLS):
        for topic, rows in zip(topics, (events, labels), strict=True):
            topic.send([row for row in rows if min(max((row["at"] - 1000) // 500, 0), KILLS - 1) == life])
        joiner = launch(command)
        assert joiner.kill_at_work("m.sbnc", draw) == -signal.SIGKILL, joiner.output

    result = cli(command, "--until-end", "--json").json
    counts, rows = offline_join(events, labels, "no")
    assert result["new_rows"] < len(rows) - 300, "the killed joiners should have made progress"
    assert counted(result["join"]) == counts
    assert sorted(row["id"] for row in json_lines("p.jsonl")) == sorted({row["id"] for row in events})
    assert [sum(topic.committed("g")) for topic in topics] == [len(events), len(labels)]
    assert_holds(sb.load("m.sbnc"), rows)


def test_old_topics_are_read_in_step_by_their_timestamps(real_cluster, cli, monkeypatch):
    monkeypatch.setattr("streambnc_connectors.join.buffers.REORDERED", 20)
    monkeypatch.setattr("streambnc_connectors.join.feeds._ENOUGH_HELD", 50)
    events, labels = traffic(1500)
    topics = real_cluster.topic(3), real_cluster.topic(2)
    start = int(time.time()) - 10_000
    for topic, rows in zip(topics, (events, labels), strict=True):
        untimed = [{name: value for name, value in row.items() if name != "at"} for row in rows]
        topic.send(untimed, timestamp=[1000 * (start + row["at"]) for row in rows])
    answers = real_cluster.topic()
    flags = (
        f"--label-timeout {TIMEOUT}s --predictions {answers.url} --checkpoint-every 300 --until-end --json"
    )
    assert counted(cli(f"{join_of(*topics)} {flags}").json["join"]) == offline_join(events, labels)[0]
    assert [key.decode() for key, _ in answers.read()] == [*(f"e{n}" for n in range(1500)), "last"]


def test_an_open_transaction_among_the_labels_does_not_hold_up_the_events(real_cluster, launch):
    events, labels = real_cluster.topic(), real_cluster.topic()
    producer = labels.transactional_producer()
    labels.transact(producer, [{"id": 1, "play": "no"}], None)
    events.send([{"id": 1, "sky": "sun"}])
    joiner = launch(join_of(events, labels), "--predictions=p.jsonl", "--checkpoint-seconds=0")
    joiner.wait_for(lambda: file_version("p.jsonl"))
    producer.commit_transaction()
    joiner.wait_for(lambda: file_version("m.sbnc"))
    assert joiner.end(signal.SIGTERM) == 0
    assert "events      1: 1 joined" in joiner.output


def accuracy(model):
    rows = weather(500, seed=99, numbers=False)
    return sum(row.pop("play") == model.predict_one(row) for row in rows) / len(rows)


def test_a_poisoned_topic_is_seen_held_back_and_skipped(real_cluster, cli):
    topic, good = real_cluster.topic(), weather(3000, numbers=False)
    bad = [row | {"play": "yes"} for row in weather(4000, seed=1, numbers=False)]
    command = f"learn {topic.url} --target play --out m.sbnc --resume --checkpoint-every 250 --until-end"

    def learn(rows):
        topic.send(rows)
        return cli(command, "--metrics=m.jsonl", "--json", *real_cluster.flags)

    served = learn(good[:2000]).json["versions"]["served"]
    before = json_lines("m.jsonl")[-1]
    assert "the guard holds back" in learn(bad[:3000]).err
    after = json_lines("m.jsonl")[-1]
    assert after["versions"]["holding"] and after["versions"]["served"] == served
    assert before["classes"]["yes"]["true_share"] < 0.5 and after["classes"]["yes"]["true_share"] == 1
    assert accuracy(sb.load(f"m.sbnc.versions/{after['versions']['latest']}.sbnc")) < 0.6
    assert accuracy(sb.load("m.sbnc")) > 0.9

    topic.send(bad[3000:])  # these the learner has not even read
    assert cli("rollback m.sbnc --skip-to-end", served).status == 0
    result = learn(good[2000:])
    assert "passing over 1,000 unread offsets" in result.err
    assert not result.json["versions"]["holding"]
    assert_same_model(sb.load("m.sbnc"), learned(sb.AdaptiveKDBClassifier(seed=0), good), numbers=False)


def test_a_rollback_of_a_join_skips_labels_but_not_events(real_cluster, cli):
    events, labels, rows = real_cluster.topic(), real_cluster.topic(), weather(1500, numbers=False)
    command = f"{join_of(events, labels)} --until-end --json --checkpoint-every 250 --default-label no"
    # By the broker's times, how fast this test sends would decide which rows take the default for a while.
    command += " --time at"

    def send(numbers, label=None):
        events.send([{"id": n, "at": 10**9 + n, **rows[n]} for n in numbers])
        labels.send([{"id": n, "at": 10**9 + n, "play": label or rows[n]["play"]} for n in numbers[:-10]])

    for start in (0, 400):
        send(range(start, start + 400))
        served = cli(command).json["versions"]["served"]
    send(range(800, 1200), "wrong")
    assert cli(command).json["versions"]["holding"]
    assert "wrong" not in sb.load("m.sbnc").classes
    send(range(1200, 1500), "wrong")
    assert cli("rollback m.sbnc --skip-to-end", served).status == 0
    waiting = [n for end in (400, 800, 1200, 1500) for n in range(end - 10, end)]
    labels.send([{"id": n, "at": 10**9 + 1500, "play": rows[n]["play"]} for n in waiting])
    result = cli(command).json
    assert (result["join"]["skipped_labels"], result["join"]["waiting"]) == (290, 0)
    expected = learned(sb.NaiveBayesClassifier(), rows[:800] + [rows[n] for n in waiting[20:]])
    assert_same_model(sb.load("m.sbnc"), expected, numbers=False, tolerance=1e-12)
