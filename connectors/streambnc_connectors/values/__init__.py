"""Turn cells, records and Arrow columns into a model's values, the same way for every source."""

from streambnc_connectors.values.options import ReadOptions
from streambnc_connectors.values.records import RecordReader
from streambnc_connectors.values.tables import TableReader, kept_column, normalise_table

__all__ = ["ReadOptions", "RecordReader", "TableReader", "kept_column", "normalise_table"]
