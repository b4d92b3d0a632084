"""The sizes past which input is refused, so that no file can exhaust memory."""

from streambnc.errors import DataError

MAX_ROW_BYTES = 16 << 20
TOO_LONG = f"is longer than {MAX_ROW_BYTES >> 20} MiB, the limit"
MAX_COLUMNS = 20_000
TOO_WIDE = f"its keys make more than {MAX_COLUMNS:,} columns, the limit; leave some out with --ignore"
MAX_NESTING = 32
# Of what is held in memory whole: an Avro block, or a workbook's shared text and styles.
MAX_BLOCK_BYTES = 128 << 20
MAX_WORKBOOK_BYTES = 2 << 30
# Real sheets unpack to between 5 and 30 times their size.
MAX_PACKING = 100

# Sparse input grows when it becomes a table, so it is read in pieces of at most this many cells.
CHUNK_CELLS = 4_000_000


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(f"there are more than {MAX_COLUMNS:,} columns, the limit")
