"""Learning from Kafka, beside a bare kafka-python loop that only polls and decodes the same messages.

    python benchmarks/kafka_rate.py [--messages 1000000] [--repeats 3]

The embedded broker runs in this process, and each measured job in a process of its own. A job first runs
on a quarter of the messages, so that imports and kernels are loaded before its CPU time is taken.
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
from embedded_broker import EmbeddedBroker

MESSAGES_A_PARTITION = 35_000  # the embedded broker keeps 5 MiB of each


def fill(broker, topic, n_messages, partitions):
    from confluent_kafka import Producer

    from streambnc.datasets import PokerHands

    broker.create_topic(topic, partitions)
    producer = Producer({"bootstrap.servers": broker.servers, "linger.ms": 200, "batch.num.messages": 1000})
    for number, hands in enumerate(PokerHands(n_messages, seed=0).to_arrow().to_batches(1000)):
        for hand in hands.to_pylist():
            producer.produce(topic, orjson.dumps(hand), partition=number % partitions)
        producer.flush()


def bare_loop(decode, servers, topic):
    from kafka import KafkaConsumer, TopicPartition

    with KafkaConsumer(bootstrap_servers=servers, api_version=(2, 3), max_poll_records=5000) as consumer:
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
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
            status = run([*command, "--kafka-option=api_version=2.3", "--out", f"{folder}/model.sbnc"])
        assert status == 0, errors.getvalue()
    return json.loads(output.getvalue())["rows"]


def peak_mib():
    # Not getrusage: its peak is inherited from the parent, which holds the whole topic.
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
    options = parser.parse_args()
    jobs = {
        "bare loop, json.loads": partial(bare_loop, json.loads),
        "bare loop, orjson.loads": partial(bare_loop, orjson.loads),
        **{
            f"`learn {flags}`": partial(learn, flags)
            for flags in ("--model kdb --no-score", "--model kdb", "--model adaptive")
        },
    }
    results = {name: [] for name in jobs}
    with contextlib.closing(EmbeddedBroker()) as broker:
        partitions = max(4, -(-options.messages // MESSAGES_A_PARTITION))
        fill(broker, "quarter", options.messages // 4, partitions)
        fill(broker, "whole", options.messages, partitions)
        for _ in range(options.repeats):
            for name, job in jobs.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    results[name].append(
                        process.submit(timed, job, broker.servers, options.messages).result()
                    )

    best = {name: max(runs) for name, runs in results.items()}
    with_json, with_orjson = (rate for rate, _, _ in list(best.values())[:2])
    print(f"{options.messages:,} poker hands as JSON, on {partitions} partitions\n")
    print(
        "| Job | Messages per CPU second | Of the json loop | Of the orjson loop | Peak MiB: a quarter, all |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, (rate, early_peak, peak) in best.items():
        shares = f"{rate / with_json:.0%} | {rate / with_orjson:.0%}"
        print(f"| {name} | {rate:,.0f} | {shares} | {early_peak:.0f}, {peak:.0f} |")


if __name__ == "__main__":
    main()
