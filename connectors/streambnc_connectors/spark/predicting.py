"""Predictions as columns of a static or streaming DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.values.faults import listed
from streambnc.values.names import fold
from streambnc.values.options import TEXT, ReadOptions
from streambnc.values.sources import as_learned, label_type
from streambnc.values.tables import TableReader
from streambnc_connectors.errors import RunError
from streambnc_connectors.spark.columns import CORRUPT, for_arrow, read_table
from streambnc_connectors.spark.learning import check_model
from streambnc_connectors.spark.models import packed, unpacked
from streambnc_connectors.spark.sessions import check_frame


def predict(
    df: DataFrame, model: Any, *, prediction_col: str = "prediction", probability_col: str = "probability"
) -> DataFrame:
    """`df` with each row's likeliest label, and a map from every label to its probability.

    The model is used as it is at this call. Both columns are null for a row that cannot be read.
    """
    check_frame(df)
    check_model(model)
    for option, name in {"prediction_col": prediction_col, "probability_col": probability_col}.items():
        if fold(name) in map(fold, df.columns):
            raise DataError(f"the DataFrame has a column {name!r} already; pass another {option}")
    # A query may be teaching the model right now, so everything is taken from one copy.
    data = packed(model, replay=False)
    model = unpacked(data, "the model")
    if not model.classes:
        raise RunError("the model has learned no rows, so it cannot predict")
    options = as_learned(model, ReadOptions())
    scorer = Scorer(data, _columns_in_use(df, list(options.column_types)), options, _as_arrow(model.classes))
    features = sql.struct(*for_arrow(df, scorer.names))
    if not hasattr(sql, "arrow_udf"):
        return _predict_by_mapping(df, features, scorer).toDF(*df.columns, prediction_col, probability_col)

    def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return map(scorer.loaded(), batches)

    udf = sql.arrow_udf(score, from_arrow_type(scorer.result_type), sql.ArrowUDFType.SCALAR_ITER)  # type: ignore[call-overload]
    result = udf(features)
    return df.withColumns({prediction_col: result["prediction"], probability_col: result["probability"]})


def _predict_by_mapping(df: DataFrame, features: Column, scorer: Scorer) -> DataFrame:
    """Before Spark 4.1, Arrow reaches Python only as whole rows, so every column makes the trip."""

    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        scored = scorer.loaded()
        for batch in batches:
            *columns, inputs = batch.columns
            yield pa.record_batch([*columns, *scored(inputs).flatten()], names=schema.names)

    plain_names = [f"c{index}" for index in range(len(df.columns) + 1)]
    rows = df.select("*", features).toDF(*plain_names)
    answers = [StructField(field.name, from_arrow_type(field.type)) for field in scorer.result_type]
    schema = StructType([*rows.schema.fields[:-1], *answers])
    return rows.mapInArrow(score, schema)


def _columns_in_use(df: DataFrame, features: Sequence[str]) -> list[str]:
    """The columns that are features, or nest some."""
    parts = [fold(feature).split(".") for feature in features]
    wanted = {".".join(each[: depth + 1]) for each in parts for depth in range(len(each))}
    names = [name for name in df.columns if fold(name) in wanted]
    if not names:
        raise DataError(f"the DataFrame has none of the model's features, which are {listed(features, 12)}")
    return names + [CORRUPT] * (CORRUPT in df.columns)


def _as_arrow(classes: list[Any]) -> pa.Array:
    if label_type(classes) != TEXT:
        return pa.array(classes)
    names = [str(label) for label in classes]
    return pa.array(names if len(set(names)) == len(names) else list(map(repr, classes)))  # 1 beside "1"


@dataclass(frozen=True)
class Scorer:
    model: bytes
    names: list[str]
    options: ReadOptions
    labels: pa.Array

    @property
    def result_type(self) -> pa.DataType:
        kind = self.labels.type
        return pa.struct({"prediction": kind, "probability": pa.map_(kind, pa.float64())})

    def loaded(self) -> Callable[[pa.Array], pa.Array]:
        """A function from a struct of features to a struct of `result_type`, for one task."""
        return partial(self._score, unpacked(self.model, "the model"), TableReader(self.options))

    def _score(self, model: Any, reader: TableReader, features: pa.Array) -> pa.Array:
        table, is_usable, _ = read_table(reader, pa.table(features.flatten(), self.names))
        probabilities, n_classes = protocol.score(model, table).probabilities, len(self.labels)
        keys = self.labels.take(np.tile(np.arange(n_classes), len(probabilities)))
        offsets = np.arange(len(probabilities) + 1, dtype=np.int32) * n_classes
        columns = [
            self.labels.take(probabilities.argmax(axis=1)),
            pa.MapArray.from_arrays(offsets, keys, probabilities.ravel()),
        ]
        if not is_usable.all():
            places = pa.array(np.cumsum(is_usable) - 1, mask=~is_usable)
            columns = [each.take(places) for each in columns]
        return pa.StructArray.from_arrays(columns, fields=list(self.result_type))
