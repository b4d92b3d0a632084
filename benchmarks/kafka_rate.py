"""Learning from Kafka, beside a bare kafka-python loop that only polls and decodes the same messages.

    python benchmarks/kafka_rate.py [--messages 1000000] [--repeats 3] [--model kdb --model adaptive]

It needs Apache Kafka, from `make jars`. Each job runs in a process of its own, first on a quarter of the
messages, so that imports and kernels are loaded before its CPU time is taken.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import orjson

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "docker"))
import apache_kafka

PARTITIONS = 12


def fill(servers, topic, n_messages):
    from confluent_kafka import Producer
    from confluent_kafka.admin import AdminClient, NewTopic

    from streambnc.datasets import PokerHands

    admin = AdminClient({"bootstrap.servers": servers})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 200})
    for number, hands in enumerate(PokerHands(n_messages, seed=0).to_arrow().to_batches(1000)):
        for hand in hands.to_pylist():
            producer.produce(topic, orjson.dumps(hand), partition=number % PARTITIONS)
        producer.flush()


def bare_loop(decode, servers, topic):
    from kafka import KafkaConsumer, TopicPartition

    with KafkaConsumer(bootstrap_servers=servers, max_poll_records=5000) as consumer:
        partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        n_read, n_messages = 0, sum(consumer.end_offsets(partitions).values())
        while n_read < n_messages:
            for messages in consumer.poll(500).values():
                for message in messages:
                    decode(message.value)
                n_read += len(messages)
    return n_read


def learn(flags, servers, topic):
    from streambnc.cli.main import run

    command = f"learn kafka://{servers}/{topic} --target class --until-end --json {flags}".split()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            status = run([*command, "--out", f"{folder}/model.sbnc"])
        assert status == 0, errors.getvalue()
    return json.loads(output.getvalue())["rows"]


def peak_mib():
    # Not getrusage: its peak is inherited from the parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def timed(job, servers, n_messages):
    """Messages per CPU second, and the peak memory after a quarter of the messages and after all."""
    job(servers, "quarter")
    early_peak, began = peak_mib(), time.process_time()
    n_read = job(servers, "whole")
    assert n_read == n_messages, f"read {n_read} of {n_messages} messages"
    return n_read / (time.process_time() - began), early_peak, peak_mib()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best run of each job is shown")
    parser.add_argument("--model", action="append", help="repeatable; the default is nb and kdb")
    options = parser.parse_args()
    if not apache_kafka.is_fetched():
        parser.error("Apache Kafka has not been fetched: run `make jars`")
    models = [f"--model {name}" for name in options.model or ("nb", "kdb")]
    jobs = {
        "bare loop, json.loads": partial(bare_loop, json.loads),
        "bare loop, orjson.loads": partial(bare_loop, orjson.loads),
        **{f"`learn {flags}`": partial(learn, flags) for flags in ["--model kdb --no-score", *models]},
    }
    results = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory() as folder, apache_kafka.ApacheKafka(Path(folder)) as broker:
        fill(broker.servers, "quarter", options.messages // 4)
        fill(broker.servers, "whole", options.messages)
        for _ in range(options.repeats):
            for name, job in jobs.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    results[name].append(
                        process.submit(timed, job, broker.servers, options.messages).result()
                    )

    best = {name: max(runs) for name, runs in results.items()}
    with_json, with_orjson = (rate for rate, _, _ in list(best.values())[:2])
    print(f"{options.messages:,} poker hands as JSON, on {PARTITIONS} partitions\n")
    print(
        "| Job | Messages per CPU second | Of the json loop | Of the orjson loop | Peak MiB: a quarter, all |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, (rate, early_peak, peak) in best.items():
        shares = f"{rate / with_json:.0%} | {rate / with_orjson:.0%}"
        print(f"| {name} | {rate:,.0f} | {shares} | {early_peak:.0f}, {peak:.0f} |")


if __name__ == "__main__":
    main()
