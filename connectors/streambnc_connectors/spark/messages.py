"""The messages of Spark's Kafka connector as columns, read as `streambnc learn` reads JSON."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructField, StructType

from streambnc.values.reading import ERRORS, MISSING, MISSING_UNLESS_TEXT
from streambnc_connectors.spark.columns import CORRUPT, TOMBSTONE, column
from streambnc_connectors.spark.sessions import check_frame

_REGISTRY_PREFIX_BYTES = 5
_END = "_end_of_message"
_PARSING = {"mode": "PERMISSIVE", "columnNameOfCorruptRecord": CORRUPT, "allowSingleQuotes": "false"}
# Spark's parser takes only one spelling of these: not 37.0 or "37" for an int, nor 1 for a boolean.
_READ_AS_TEXT = (types.IntegralType, types.FloatType, types.DoubleType, types.BooleanType)
_BITS: dict[type, int] = {types.ByteType: 8, types.ShortType: 16, types.IntegerType: 32, types.LongType: 64}


def json_columns(df: DataFrame, schema: StructType | str, keep: Sequence[str] = ()) -> DataFrame:
    """The JSON objects in the column `value` as the columns of `schema`, after the columns `keep`.

    No message is dropped. One that is not such an object has its text in a last column, `_corrupt_record`,
    as in Spark's file readers. Learning counts those rows as rejected, and `predict` gives them nulls.
    A tombstone has "(tombstone)" there, and is counted apart.
    """
    check_frame(df)
    given = types._parse_datatype_string(schema) if isinstance(schema, str) else schema
    if not isinstance(given, StructType):
        raise ValueError(f"schema must name its columns, as in 'age int, class string', not {schema!r}")
    fields = StructType([field for field in given if field.name != CORRUPT])

    # Spark ignores whatever follows a JSON value. So the message is parsed as the first of a list of two.
    text = _json_text(sql.col("value").cast("binary"))
    pair = sql.concat(sql.lit('{"pair": ['), text, sql.lit(f', {{"{_END}": "here"}}]}}'))
    item = StructType([*_as_parsed(fields), StructField(_END, StringType())])
    wrapper = StructType([StructField("pair", ArrayType(item)), StructField(CORRUPT, StringType())])
    parsed = sql.from_json(pair, wrapper, _PARSING)
    # Selected whole first, or Spark would parse only the fields in use and miss a fault in the others.
    messages = df.select(*map(column, keep), parsed.alias("_parsed"), text.alias("_text"))
    items = messages["_parsed"]["pair"]
    record, end = sql.get(items, 0), sql.get(items, 1)[_END]
    is_whole = messages["_parsed"][CORRUPT].isNull() & (sql.size(items) == 2) & end.isNotNull()
    corrupt = (
        sql.when(messages["_text"].isNull(), TOMBSTONE)
        .when(is_whole & record.isNotNull() & ~_is_misfit(record, fields), None)
        .otherwise(messages["_text"])
    )
    return messages.select(
        *map(column, keep),
        *(_converted(record[field.name], field.dataType).alias(field.name) for field in fields),
        corrupt.alias(CORRUPT),
    )


def _json_text(value: Column) -> Column:
    """Without a schema registry's prefix or a byte-order mark."""
    start = (
        sql.when(value.substr(1, 1) == sql.lit(b"\0"), _REGISTRY_PREFIX_BYTES + 1)
        .when(value.substr(1, 3) == sql.lit(codecs.BOM_UTF8), 4)
        .otherwise(1)
    )
    return value.substr(start, sql.length(value)).cast("string")


def _as_parsed(kind: Any) -> Any:
    if isinstance(kind, StructType):
        return StructType([StructField(field.name, _as_parsed(field.dataType)) for field in kind])
    if isinstance(kind, ArrayType):
        return ArrayType(_as_parsed(kind.elementType))
    if isinstance(kind, MapType):
        return MapType(kind.keyType, _as_parsed(kind.valueType))
    return StringType() if isinstance(kind, _READ_AS_TEXT) else kind


def _converted(parsed: Column, kind: DataType) -> Column:
    """As `kind`, with null for a value that is missing or does not fit."""
    if isinstance(kind, StructType):
        parts = [_converted(parsed[field.name], field.dataType).alias(field.name) for field in kind]
        return sql.when(parsed.isNotNull(), sql.struct(*parts))
    if isinstance(kind, ArrayType):
        return sql.transform(parsed, lambda item: _converted(item, kind.elementType))
    if isinstance(kind, MapType):
        return sql.transform_values(parsed, lambda _, item: _converted(item, kind.valueType))
    if not isinstance(kind, _READ_AS_TEXT):
        return parsed
    text = _unquoted(parsed)
    if isinstance(kind, types.BooleanType):
        word = sql.lower(text)
        true, false = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
        return sql.when(word.isin(*true), True).when(word.isin(*false), False)
    # Each cast is guarded, since a failed one is an error in Spark 4 and may wrap round in Spark 3.
    number = sql.when(text.rlike(r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)$"), text.cast("double"))
    if not isinstance(kind, types.IntegralType):
        return number.cast(kind)
    exact = sql.when(sql.abs(number) < 1e19, text.cast("decimal(38, 18)"))
    limit = 2 ** (_BITS[type(kind)] - 1)
    return sql.when((exact % 1 == 0) & (number % 1 == 0) & exact.between(-limit, limit - 1), exact.cast(kind))


def _is_misfit(parsed: Column, kind: DataType) -> Column:
    if isinstance(kind, StructType):
        return reduce(or_, (_is_misfit(parsed[field.name], field.dataType) for field in kind), sql.lit(False))
    if isinstance(kind, ArrayType):
        found = sql.exists(parsed, lambda item: _is_misfit(item, kind.elementType))
    elif isinstance(kind, MapType):
        found = sql.exists(sql.map_values(parsed), lambda item: _is_misfit(item, kind.valueType))
    elif isinstance(kind, _READ_AS_TEXT):
        found = _converted(parsed, kind).isNull() & ~_unquoted(parsed).isin(
            *MISSING, *MISSING_UNLESS_TEXT, *ERRORS
        )
    else:
        return sql.lit(False)
    return sql.coalesce(found, sql.lit(False))


def _unquoted(text: Column) -> Column:
    """Spark puts quotes round a bare NaN or Infinity that it reads as text."""
    return sql.btrim(text, sql.lit(' "'))
