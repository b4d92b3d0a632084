"""Turn cells, records and Arrow columns into a model's values, the same way for every source."""

from streambnc_connectors.values.columns import Spelling as Spelling
from streambnc_connectors.values.faults import Fault as Fault
from streambnc_connectors.values.faults import shown as shown
from streambnc_connectors.values.options import ReadOptions
from streambnc_connectors.values.tables import TableReader as TableReader
from streambnc_connectors.values.tables import kept_column as kept_column

__all__ = ["ReadOptions"]
