"""Learn a kDB from a Spark stream. Stop it at any time: the same command goes on where it was.

    spark-submit examples/spark_job.py                     # poker hands that it makes itself
    spark-submit examples/spark_job.py /data/events --target outcome --folder /models/events
    spark-submit --packages org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0 examples/spark_job.py \\
        kafka://broker:9092/events --schema "age int, city string, outcome string" --target outcome

The connector's version must be Spark's own, with _2.12 in place of _2.13 for Spark 3.5.
"""

import argparse
import sys
from pathlib import Path

import pyarrow.parquet as pq

import streambnc as sb
from streambnc_connectors import spark


def poker_hands(folder, n_files=6, rows_a_file=50_000):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(n_files):
        if not (file := folder / f"{number}.parquet").exists():
            pq.write_table(sb.datasets.PokerHands(rows_a_file, seed=number).to_arrow(), file)
    return str(folder)


def read_stream(session, source, schema):
    if source.startswith("kafka://"):
        servers, _, topic = source.removeprefix("kafka://").partition("/")
        options = {
            "kafka.bootstrap.servers": servers,
            "kafka.isolation.level": "read_committed",  # by default Spark reads aborted messages too
            "subscribe": topic,
            "startingOffsets": "earliest",
            "maxOffsetsPerTrigger": 1_000_000,
        }
        return spark.json_columns(session.readStream.format("kafka").options(**options).load(), schema)
    schema = schema or session.read.parquet(source).schema
    return session.readStream.schema(schema).option("maxFilesPerTrigger", 2).parquet(source)


def show(status):
    line = f"batch {status['batch_id']}: {status['rows']:,} rows learned, {status['rejected']:,} rejected"
    if status["scores"]:
        line += f", rolling error {status['scores']['rolling']['error']:.3f}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="a folder of Parquet files, or kafka://host:port/topic")
    parser.add_argument("--target", default="class")
    parser.add_argument("--schema", help="the columns to read, as in 'age int, city string'")
    parser.add_argument(
        "--folder", type=Path, default="streambnc-demo/spark", help="for the model and checkpoint"
    )
    parser.add_argument("--until-end", action="store_true", help="stop after the rows that are there now")
    options = parser.parse_args()
    if options.source and options.source.startswith("kafka://") and not options.schema:
        parser.error("a topic needs --schema")
    folder, until_end = options.folder.resolve(), options.until_end or not options.source

    session = spark.session(config={"spark.log.level": "WARN"})
    model = sb.KDBClassifier(k=3)
    query = spark.learn_stream(
        read_stream(session, options.source or poker_hands(folder / "hands"), options.schema),
        model,
        target=options.target,
        model_path=folder / "model.sbnc",
        checkpoint=folder / "checkpoint",
        available_now=until_end,
        interval=None if until_end else "10 seconds",
        score=True,
        on_batch=show,
    )
    query.awaitTermination()
    print(f"{folder / 'model.sbnc'} has learned {model.n_rows:,} rows")


if __name__ == "__main__":
    try:
        main()
    except sb.StreamBNCError as error:
        sys.exit(f"error: {error}")
