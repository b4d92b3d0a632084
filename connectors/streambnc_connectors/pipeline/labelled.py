"""The rows of a chunk that can be learned, split into features, labels and weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values.faults import listed, shown
from streambnc_connectors.pipeline.class_names import class_names, spelt
from streambnc_connectors.pipeline.source import Chunk, Reject


@dataclass
class LabelledRows:
    chunk: Chunk
    table: pa.Table
    target: str
    weight: str | None
    origins: pa.Array | None = None  # each row's index in the chunk, when some were left out
    n_unlabelled: int = 0

    @classmethod
    def of(cls, chunk: Chunk, target: str, weight: str | None) -> LabelledRows:
        table = chunk.table
        if target not in table.column_names:
            return cls(chunk, table.slice(0, 0), target, weight, n_unlabelled=table.num_rows)
        labels = table[target]
        if not labels.null_count and not pa.types.is_floating(labels.type):
            return cls(chunk, table, target, weight)
        labelled = pc.invert(pc.is_null(labels, nan_is_null=True))
        if pc.all(labelled).as_py():
            return cls(chunk, table, target, weight)
        origins = pc.indices_nonzero(labelled)
        return cls(chunk, table.filter(labelled), target, weight, origins, table.num_rows - len(origins))

    def among(self, classes: list[Any]) -> tuple[LabelledRows, dict[int, str]]:
        """The rows whose label is one of these or spelt like one, and the others' faults by chunk row."""
        labels = self.table[self.target].combine_chunks().dictionary_encode()
        values, indices = labels.dictionary.to_pylist(), labels.indices.to_numpy()
        by_name = {spelt(label): label for label in classes}
        meant = [by_name.get(spelt(value)) for value in values]
        if meant == values:
            return self, {}
        is_good = np.array([label is not None for label in meant])[indices]
        origins = np.arange(len(self)) if self.origins is None else self.origins.to_numpy()
        allowed = listed(class_names(classes))
        reasons = [f"the label {shown(spelt(each))} is not one of the classes {allowed}" for each in values]
        faults = {int(origins[row]): reasons[indices[row]] for row in np.flatnonzero(~is_good)}
        place = self.table.column_names.index(self.target)
        table = self.table.set_column(place, self.target, pa.array(meant).take(indices)).filter(is_good)
        return replace(self, table=table, origins=pa.array(origins[is_good])), faults

    def __len__(self) -> int:
        return self.table.num_rows

    def n_labels(self) -> int:
        return len(pc.unique(self.table[self.target]))

    def part(self, start: int, stop: int) -> tuple[pa.Table, pa.ChunkedArray, Any]:
        """The arguments of `learn_many` for these rows."""
        table = self.table.slice(start, stop - start)
        names = table.column_names
        weights: Any = 1.0
        if self.weight is not None:  # the model refuses a missing weight
            weights = table[self.weight] if self.weight in names else np.full(stop - start, np.nan)
        features = table.select([i for i, name in enumerate(names) if name not in (self.target, self.weight)])
        return features, table[self.target], weights

    def reject(self, row: int, reason: str) -> Reject:
        index = row if self.origins is None else self.origins[row].as_py()
        return self.chunk.as_rejects({index: reason})[0]
