"""Reading and learning test topics."""

import streambnc as sb
from streambnc.values.options import ReadOptions
from streambnc_connectors.kafka import KafkaSource
from tests.cli.running import assert_same_model, learned
from tests.connectors.processes import eventually

# For tests that wait out a timeout: short, yet long enough for a busy machine to connect in.
IMPATIENT = {"bootstrap_timeout_ms": 5000}


def numbered(start, stop):
    return [{"n": n, "y": "even" if n % 2 == 0 else "odd"} for n in range(start, stop)]


def source_of(topic, client=(), **settings):
    settings.setdefault("until_end", True)
    client_options = {**topic.cluster.options, **dict(client)}
    return KafkaSource(topic.url, ReadOptions(target="y"), client_options=client_options, **settings)


def numbers(chunk):
    return chunk.table["n"].to_pylist() if chunk.table.num_rows else []


def read(topic, position=None, **settings):
    """The sorted numbers after `position`, and the position after them."""
    found = []
    with source_of(topic, **settings) as source:
        for chunk in source.chunks(position):
            found += numbers(chunk)
            position = chunk.position
    return sorted(found), position


def take(chunks, count):
    found = []
    eventually(lambda: found.extend(numbers(next(chunks))) or len(found) >= count)
    return sorted(found)


def idle_until(chunks, condition):
    def holds():
        assert numbers(next(chunks)) == []
        return condition()

    eventually(holds)


def learn(topic, flags="--until-end --json"):
    usual = f"learn {topic.url} --target play --model kdb --out m.sbnc --resume"
    return " ".join([usual, *topic.cluster.flags, flags])


def assert_learned(rows):
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), rows))
