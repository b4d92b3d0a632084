"""Learning on Spark, beside a job that only hands the same rows to Python, and Spark ML's naive Bayes.

    python benchmarks/spark_rate.py [--rows 5000000] [--batches 5] [--repeats 2]

Every job first runs on a few rows, so that the JVM and the workers are warm. CPU time is that of the whole
process tree, read from /proc. The session is local[2].
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from common import print_table
from pyspark.ml.classification import NaiveBayes
from pyspark.ml.feature import VectorAssembler

import streambnc as sb
from streambnc_connectors import spark

PARTITIONS = 2


def tree_cpu_seconds():
    """Of this process and all under it, those that have ended included."""
    parents, ticks = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        pid = int(stat.parent.name)
        parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))
    tree = [os.getpid()]
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    return sum(ticks[pid] for pid in tree) / os.sysconf("SC_CLK_TCK")


def write_batches(folder, sizes):
    folder.mkdir()
    for number, n_rows in enumerate(size // PARTITIONS for size in sizes for _ in range(PARTITIONS)):
        file = folder / f"{number:04}.parquet"
        pq.write_table(sb.datasets.PokerHands(n_rows, seed=number).to_arrow(), file)
        os.utime(file, (1.7e9 + number,) * 2)  # Spark takes files in the order of their times
    return str(folder)


def do_nothing(df, *_):
    def drain(batches):
        for _ in batches:
            pass
        yield from ()

    df.mapInArrow(drain, "nothing int").collect()


class Jobs:
    def __init__(self, session, scratch, schema):
        self.session, self.scratch, self.schema = session, scratch, schema

    def static(self, folder):
        return self.session.read.schema(self.schema).parquet(folder)

    def stream(self, folder):
        return (
            self.session.readStream.schema(self.schema)
            .option("maxFilesPerTrigger", PARTITIONS)
            .parquet(folder)
        )

    def idle_stream(self, folder):
        writer = self.stream(folder).writeStream.foreachBatch(do_nothing).trigger(availableNow=True)
        writer.option("checkpointLocation", tempfile.mkdtemp(dir=self.scratch)).start().awaitTermination()

    def learn_stream(self, folder, score=False):
        place, batches = Path(tempfile.mkdtemp(dir=self.scratch)), []
        spark.learn_stream(
            self.stream(folder),
            sb.KDBClassifier(k=2),
            target="class",
            model_path=place / "model.sbnc",
            checkpoint=place / "checkpoint",
            available_now=True,
            score=score,
            on_batch=batches.append,
        ).awaitTermination()
        return batches

    def learn(self, folder):
        return [spark.status(spark.learn(self.static(folder), sb.KDBClassifier(k=2), target="class"))]

    def spark_ml(self, folder):
        features = [name for name in self.schema.names if name != "class"]
        vectors = VectorAssembler(inputCols=features, outputCol="features").transform(self.static(folder))
        NaiveBayes(labelCol="class").fit(vectors)


def one_process(folder):
    model = sb.KDBClassifier(k=2)
    for file in sorted(Path(folder).glob("*.parquet")):
        table = pq.read_table(file)
        model.learn_many(table.drop_columns("class"), table["class"])


def timed(job, folder):
    cpu, wall = tree_cpu_seconds(), time.perf_counter()
    batches = job(folder)
    wall = time.perf_counter() - wall
    return tree_cpu_seconds() - cpu, wall, sum(batch["passes"] for batch in batches) if batches else ""


def rate_rows(jobs, few, many, n_rows, repeats):
    groups = [
        {
            "stream, `mapInArrow` that does nothing": jobs.idle_stream,
            "`learn_stream`, kDB k=2": jobs.learn_stream,
            "`learn_stream`, kDB k=2, scored": lambda folder: jobs.learn_stream(folder, score=True),
        },
        {
            "static, `mapInArrow` that does nothing": lambda folder: do_nothing(jobs.static(folder)),
            "`learn`, kDB k=2": jobs.learn,
            "Spark ML `NaiveBayes` (multinomial)": jobs.spark_ml,
            "no Spark: `learn_many`, kDB k=2": one_process,
        },
    ]
    for group in groups:
        for job in group.values():
            job(few)
        # In turns, so that no job has all the runs in which the JVM is still compiling.
        runs = [[timed(job, many) for job in group.values()] for _ in range(repeats)]
        best = [
            (min(r[0] for r in each), min(r[1] for r in each), each[0][2]) for each in zip(*runs, strict=True)
        ]
        for name, (cpu, wall, passes) in zip(group, best, strict=True):
            shares = f"{best[0][1] / wall:.0%}", f"{best[0][0] / cpu:.0%}"
            yield name, passes, f"{wall:.1f}", f"{cpu:.1f}", f"{n_rows / cpu / 1e6:.2f}M", *shares


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=2, help="the best run of each job is shown")
    options = parser.parse_args()
    session = spark.session("local[2]", {"spark.log.level": "ERROR", "spark.ui.showConsoleProgress": "false"})
    with tempfile.TemporaryDirectory() as scratch:
        size = options.rows // options.batches
        few = write_batches(Path(scratch, "few"), [size // 10] * 2)
        many = write_batches(Path(scratch, "many"), [size] * options.batches)
        jobs = Jobs(session, scratch, session.read.parquet(few).schema)
        print_table(
            ["Job", "Passes", "Wall s", "CPU s", "Rows per CPU s", "Of the idle rate, wall", "The same, CPU"],
            rate_rows(jobs, few, many, options.rows, options.repeats),
        )
        sizes = [size, size // 10, size]  # the first batch settles the structure
        batches = jobs.learn_stream(write_batches(Path(scratch, "growing"), sizes))
        print_table(
            ["Rows in the batch", "Passes", "Bytes to the driver"],
            (
                (f"{n_rows:,}", batch["passes"], f"{batch['bytes_received']:,}")
                for n_rows, batch in zip(sizes[1:], batches[1:], strict=True)
            ),
        )
    session.stop()


if __name__ == "__main__":
    main()
