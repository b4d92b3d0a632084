"""The sizes past which input is refused, so that no file can exhaust memory."""

MAX_ROW_BYTES = 16 << 20
MAX_COLUMNS = 20_000
MAX_NESTING = 32

# Sparse input grows when it becomes a table, so it is read in pieces of at most this many cells.
CHUNK_CELLS = 4_000_000
