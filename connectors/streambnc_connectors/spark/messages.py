"""The messages of Spark's Kafka connector as columns."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import DataType, StringType, StructField, StructType

from streambnc_connectors.spark.columns import CORRUPT, column
from streambnc_connectors.spark.sessions import check_frame


def json_columns(df: DataFrame, schema: StructType | str, keep: Sequence[str] = ()) -> DataFrame:
    """The JSON objects in the column `value` as the columns of `schema`, after the columns `keep`.

    No message is dropped. One that is not such an object has its text in a last column, `_corrupt_record`,
    as in Spark's file readers. Learning counts those rows as rejected, and `predict` gives them nulls.
    """
    check_frame(df)
    fields = DataType.fromDDL(schema) if isinstance(schema, str) else schema
    if not isinstance(fields, StructType):
        raise ValueError(f"schema must name its columns, as in 'age int, class string', not {schema!r}")
    names = [name for name in fields.names if name != CORRUPT]
    with_corrupt = StructType([*(fields[name] for name in names), StructField(CORRUPT, StringType())])
    text = sql.col("value").cast("string")
    parsed = sql.from_json(text, with_corrupt, {"mode": "PERMISSIVE", "columnNameOfCorruptRecord": CORRUPT})
    # Selected whole first, or Spark would parse only the fields in use and miss a fault in the others.
    messages = df.select(*map(column, keep), parsed.alias("_parsed"), text.alias("_text"))
    record = messages["_parsed"]
    # Spark parses an empty message, and a tombstone, to null without calling it corrupt.
    corrupt = sql.when(record.isNull(), sql.coalesce("_text", sql.lit(""))).otherwise(record[CORRUPT])
    return messages.select(
        *map(column, keep), *(record[name].alias(name) for name in names), corrupt.alias(CORRUPT)
    )
