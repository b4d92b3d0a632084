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
    PARTS_SCHEMA,
    Report,
    TaskSpec,
    add_groups,
    add_reports,
    count_partition,
    pack_batches,
)

# The most reports that are added up in one step, by a task or the driver.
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
        rows = self._df.where(sql.col(self._label).isNotNull()).coalesce(1).limit(n_rows)
        parts = self._collect(rows.mapInArrow(pack_batches, PARTS_SCHEMA))
        return (
            pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in parts) if parts else pa.table({})
        )

    def run(self, task: TaskSpec) -> Report:
        reports, n_reports = self._df.mapInArrow(partial(count_partition, task), PARTS_SCHEMA), self.n_parts
        while n_reports > FAN_IN:
            n_reports = math.ceil(n_reports / FAN_IN)
            groups = reports.repartition(n_reports, sql.floor(sql.col("part") / FAN_IN))
            add = partial(add_groups, task, FAN_IN)
            reports = groups.sortWithinPartitions("part").mapInArrow(add, PARTS_SCHEMA)
        return add_reports(task, self._collect(reports))

    def _collect(self, df: DataFrame) -> list[bytes]:
        """The data of the parts, in order."""
        try:
            rows = sorted(df.collect(), key=lambda row: row.part)
        except PythonException as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            raise RunError(
                "the executors' Python lacks a module: install streambnc there, "
                "or name a Python that has it in PYSPARK_PYTHON"
            ) from error
        self.bytes_received += sum(len(row.data) for row in rows)
        return [bytes(row.data) for row in rows]
