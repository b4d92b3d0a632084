"""The label join's rate and memory.

    python benchmarks/join.py rate [--events 200000]    # needs Apache Kafka, from `make jars`
    python benchmarks/join.py memory [--events 5000000]

Each job of `rate` runs in a process of its own, first on a tenth of the messages, so that imports and kernels
are loaded before its CPU time is taken.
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
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
from common import print_table, run_child

import streambnc as sb

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "docker"))

PARTITIONS, LATE_BY = 12, 20_000


def hands(n_events, start=0):
    """Poker hands, one a second, under keys that are in no order."""
    table, numbers = (
        sb.datasets.PokerHands(n_events, seed=start).to_arrow(),
        np.arange(start, start + n_events),
    )
    keys = [f"{key:016x}" for key in (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).tolist()]
    return table.append_column("id", pa.array(keys)).append_column("at", pa.array(numbers + 1_700_000_000))


def fill(servers, size, n_events):
    """A topic of labelled hands, and the same as two topics."""
    from confluent_kafka import Producer
    from confluent_kafka.admin import AdminClient, NewTopic

    admin = AdminClient({"bootstrap.servers": servers})
    kept = {"retention.ms": -1}  # the timestamps are old
    topics = [NewTopic(f"{name}-{size}", PARTITIONS, config=kept) for name in ("rows", "events", "labels")]
    for created in admin.create_topics(topics).values():
        created.result()
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 200})
    for batch in hands(n_events).to_batches(10_000):
        for row in batch.to_pylist():
            key, at, label = row.pop("id"), row.pop("at"), row.pop("class")
            for name, message, moment in (
                ("rows", row | {"class": label}, at),
                ("events", row | {"id": key}, at),
                ("labels", {"id": key, "class": label}, at + LATE_BY),
            ):
                producer.produce(f"{name}-{size}", orjson.dumps(message), key, timestamp=1000 * moment)
        producer.flush()


def learn(flags):
    from streambnc.cli.main import run

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            status = run(f"learn {flags} --target class --until-end --json --out {folder}/m.sbnc".split())
        assert status == 0, errors.getvalue()
    return json.loads(output.getvalue())["rows"]


def cpu_seconds_of(flags, n_events):
    learn(flags.format(size="tenth"))
    began = time.process_time()
    assert learn(flags.format(size="whole")) == n_events
    return time.process_time() - began


def rate(n_events):
    import apache_kafka

    def rows(url):
        for model in ("kdb", "adaptive"):
            rates = []
            join = f"{url}/events-{{size}} --labels {url}/labels-{{size}} --key id"
            for source, n_messages in ((f"{url}/rows-{{size}}", n_events), (join, 2 * n_events)):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds = process.submit(cpu_seconds_of, f"{source} --model {model}", n_events).result()
                rates.append(n_messages / seconds)
            yield [model, *(f"{each:,.0f}" for each in rates), f"{rates[1] / rates[0]:.0%}"]

    with tempfile.TemporaryDirectory() as folder, apache_kafka.ApacheKafka(Path(folder)) as broker:
        fill(broker.servers, "tenth", n_events // 10)
        fill(broker.servers, "whole", n_events)
        header = ["Model", "`learn`, messages per CPU second", "`learn --labels`", "Ratio"]
        print_table(header, rows(f"kafka://{broker.servers}"))


def memory(n_events):
    """After 20,000 labelled hands come the ones that wait. No file holds more than 50,000."""

    def row(n_waiting):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "events").mkdir()
            labelled = hands(20_000)
            pyarrow.csv.write_csv(labelled.select(["id", "at", "class"]), folder / "labels.csv")
            pyarrow.csv.write_csv(labelled, folder / "events" / "0.csv")
            for start in range(20_000, 20_000 + n_waiting, 50_000):
                part = hands(min(50_000, 20_000 + n_waiting - start), start)
                pyarrow.csv.write_csv(part, folder / "events" / f"1{start:010}.csv")
            flags = f"--labels {folder}/labels.csv --key id --target class --time at --label-timeout never"
            flags += f" --model kdb --out {folder}/m.sbnc --metrics {folder}/figures"
            usage = run_child("-m", "streambnc", "learn", folder / "events", *flags.split())
            last = json.loads((folder / "figures").read_text().splitlines()[-1])
            assert last["join"]["waiting"] == n_waiting
            on_disk = (folder / "m.sbnc.join.sqlite").stat().st_size / 2**20
        return [f"{n_waiting:,}", f"{usage.peak_mib:.0f}", f"{on_disk:,.0f}", f"{usage.cpu:.0f}"]

    print_table(
        ["Events waiting", "Peak MiB", "MiB on disk", "CPU seconds"], map(row, (n_events // 100, n_events))
    )


if __name__ == "__main__":
    sizes = {rate: 200_000, memory: 5_000_000}
    jobs = {job.__name__: job for job in sizes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--events", type=int)
    options = parser.parse_args()
    jobs[options.job](options.events or sizes[jobs[options.job]])
