"""Folders of Parquet files as streams whose batches are known."""

import os
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql.pandas.types import from_arrow_schema

from streambnc_connectors import spark

TIMEOUT = 900
RELEASED = Path(__file__).parents[2] / "storage" / "format2" / "spark"


def write_files(folder, table, n_files):
    """Add files to `folder`. Spark takes them in the order of their times."""
    folder.mkdir(parents=True, exist_ok=True)
    first, size = len(list(folder.glob("*.parquet"))), len(table) // n_files
    for number in range(n_files):
        file = folder / f"{first + number:03}.parquet"
        pq.write_table(table[number * size :][:size], file)
        os.utime(file, (1.7e9 + first + number,) * 2)


def frame(session, table):
    """A static DataFrame of an Arrow table, by way of a file: Spark 3.5 takes no tables."""
    folder = tempfile.mkdtemp(
        dir=Path(session.conf.get("spark.sql.warehouse.dir").removeprefix("file:")).parent
    )
    pq.write_table(table, f"{folder}/table.parquet")
    return session.read.parquet(folder)


def read_files(session, folder, files_a_batch=2):
    schema = from_arrow_schema(pq.read_schema(folder / "000.parquet"))
    limit = {"maxFilesPerTrigger": files_a_batch} if files_a_batch else {}
    return session.readStream.schema(schema).options(**limit).parquet(str(folder))


def start(df, model, folder, **options):
    usual = {
        "target": "class",
        "model_path": folder / "model.sbnc",
        "checkpoint": folder / "checkpoint",
        "available_now": True,
        "sample_rows": 200,
    }
    return spark.learn_stream(df, model, **usual | options)


def finish(df, model, folder, **options):
    """Learn all that there is, and return each batch's status."""
    batches = []
    assert start(df, model, folder, on_batch=batches.append, **options).awaitTermination(TIMEOUT)
    return batches
