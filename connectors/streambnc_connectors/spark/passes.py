"""The Spark jobs over one batch. This is all that reaches the driver: a few rows, and sums."""

from __future__ import annotations

import math
from functools import cached_property, partial

import pyarrow as pa
from pyspark.errors import PythonException
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from streambnc_connectors.errors import RunError
from streambnc_connectors.spark.columns import Layout, for_arrow
from streambnc_connectors.spark.tasks import (
    REPORT_SCHEMA,
    Report,
    TaskSpec,
    add_partition,
    add_reports,
    count_partition,
)

# The most reports that one task, or the driver, adds up.
FAN_IN = 16


class Passes:
    def __init__(self, df: DataFrame, layout: Layout) -> None:
        self._df = df.select(*for_arrow(df, layout.names))
        self._label = self._df.columns[layout.names.index(layout.target)]
        self.bytes_received = 0

    @cached_property
    def n_parts(self) -> int:
        return max(1, self._df.rdd.getNumPartitions())

    def head(self, n_rows: int) -> pa.Table:
        """The first rows that have a label."""
        # One task reads the partitions in turn. Otherwise the rows would be those of the quickest.
        table = self._df.where(sql.col(self._label).isNotNull()).coalesce(1).limit(n_rows).toArrow()
        self.bytes_received += table.nbytes
        return table

    def run(self, task: TaskSpec) -> Report:
        reports, n_reports = self._df.mapInArrow(partial(count_partition, task), REPORT_SCHEMA), self.n_parts
        while n_reports > FAN_IN:
            n_reports = math.ceil(n_reports / FAN_IN)
            grouped = reports.repartitionById(n_reports, (sql.col("part") / FAN_IN).cast("int"))
            reports = grouped.mapInArrow(partial(add_partition, task), REPORT_SCHEMA)
        try:
            rows = reports.collect()
        except PythonException as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            raise RunError(
                "the executors' Python lacks a module: install 'streambnc[spark]' there, "
                "or name a Python that has it in PYSPARK_PYTHON"
            ) from error
        self.bytes_received += sum(len(row.report) for row in rows)
        return add_reports(task, (row.report for row in rows))
