import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streambnc._kernels.records import VARIABLE, Grids
from streambnc.counts.history import History
from streambnc.counts.replay import Piece, Replay
from streambnc.encoding.schema import Schema

cell = st.one_of(st.floats(), st.integers(0, 256).map(float), st.just(0.5))
batches = st.lists(
    st.lists(st.tuples(cell, st.integers(0, 3)), min_size=1, max_size=9), min_size=1, max_size=9
)


@given(batches, st.integers(1, 40))
def test_the_last_rows_come_back_exactly(pieces, n_kept):
    replay, cells = Replay(), np.array([row for piece in pieces for row in piece]).T
    for piece in pieces:
        replay.append(np.array(piece).T)
    replay.keep_last(n_kept)
    np.testing.assert_array_equal(replay.read(replay.first, replay.end, 2), cells[:, -n_kept:])
    np.testing.assert_array_equal(
        replay.take(np.arange(replay.first, replay.end, 2), 2), cells[:, -n_kept:][:, ::2]
    )
    assert np.isnan(replay.read(replay.first, replay.end, 3)[2]).all()


# Columns that are packed as bytes, singles and doubles; and edges that a single cannot hold.
NUMBERS = (
    [0, 1, 2, 254, np.nan],
    [0, -1, 255, float(np.float32(0.1)), np.inf, np.nan],
    [0.1, 1, -1e300, np.nan],
)
EDGES = [-1e300, -1, -0.5, 0, 1e-50, 0.1, float(np.float32(0.1)), 0.5, 1, 254, 254.5, 255, 70_000, 1e300]


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(NUMBERS).flatmap(lambda pool: st.lists(st.sampled_from(pool), min_size=1)), min_size=1
    ),
    st.sets(st.sampled_from(EDGES), max_size=3).map(sorted),
    st.sampled_from([3, 300, 2**24 + 1]),
)
def test_packed_rows_get_the_states_of_their_cells(pieces, edges, code):
    replay, numbers = Replay(), np.concatenate(pieces)
    for piece in pieces:
        cells = np.array(
            [*np.ones((2, len(piece))), piece, [code if np.isnan(each) else np.nan for each in piece]], float
        )
        replay.add_piece(Piece.of(cells), len(piece))
    variables = np.zeros(3, VARIABLE)
    variables["n_numbers"], variables["number_column"], variables["code_column"] = (
        len(edges) + 1,
        (2, 2, 4),
        (-1, 3, -1),
    )
    history = History(Schema((), 8), np.inf, None, 1, 1)
    history.replay, history.schema.n_columns, history.schema.variables = replay, 5, [None] * 3
    history.schema.grids = Grids(variables, np.array(edges, float))
    states = history.block(1, len(numbers), np.arange(3)).states
    bins, is_gap = np.searchsorted(edges, numbers[1:]), np.isnan(numbers[1:])
    assert states[0].tolist() == np.where(is_gap, -1, bins).tolist()
    assert states[1].tolist() == np.where(is_gap, len(edges) + 1 + code, bins).tolist()
    assert (states[2] == -1).all()


def test_small_whole_numbers_take_a_byte():
    replay = Replay()
    replay.append(np.array([[1.0, np.nan, 254], [0.5, 255, -1], [0.1, 0, 0]]))
    assert replay.n_bytes == 3 * (1 + 4 + 8)
