"""Parse LIBSVM's sparse rows. Index 3 is the column f3, and what a row leaves out is zero."""

import contextlib
import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from streambnc.values import limits
from streambnc.values.faults import Fault
from streambnc.values.names import as_position
from streambnc.values.tables import TableReader
from streambnc_connectors.files.lines import Block
from streambnc_connectors.files.raw_rows import Rows

_MALFORMED = "expected a number for the label, then index:value pairs with rising indices"


class Parser:
    block_bytes = 1 << 20

    def __init__(self, header: dict[str, Any], reader: TableReader) -> None:
        self._reader, self._label = reader, reader.roles.target or "label"
        if as_position(self._label):  # the label has no name, so it is whatever --target asks for
            reader.roles.pinned[self._label], self._label = "label", "label"

    def parse(self, block: Block) -> Rows:
        lines = {n: x for n, x in enumerate(block.lines, block.first_line) if x.strip()[:1] not in "#"}
        loaded = _load(*lines.values())
        bad = set() if loaded else {number for number, text in lines.items() if not _load(text)}
        numbers = sorted(lines.keys() - bad)
        matrix, labels = loaded or _load(*map(lines.__getitem__, numbers))
        known = [int(name[1:]) for name in self._reader.names if re.fullmatch("f[0-9]{1,10}", name)]
        indices = np.union1d(matrix.indices, np.array(known, int))
        limits.check_width(len(indices))
        n_rows = min(len(numbers), limits.CHUNK_CELLS // (len(indices) + 1))
        matrix, stop = matrix[:n_rows].tocoo(), [*numbers, block.stop][n_rows]
        cells = np.zeros((len(indices), n_rows))
        cells[np.searchsorted(indices, matrix.col), matrix.row] = matrix.data
        labels = [int(y) if y.is_integer() and abs(y) < 1e15 else y for y in labels[:n_rows]]
        table = pa.table([pa.array(labels), *cells], [self._label, *(f"f{index}" for index in indices)])
        faults = [Fault(number, _MALFORMED) for number in bad if number < stop]
        return Rows(table, numbers[:n_rows], stop, block.excerpt, faults, fixed_columns=False)


def _load(*lines: str) -> Any:
    with contextlib.suppress(ValueError, OverflowError, IndexError):
        return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
