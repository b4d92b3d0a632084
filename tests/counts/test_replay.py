import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streambnc.counts.replay import Replay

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


def test_small_whole_numbers_take_a_byte():
    replay = Replay()
    replay.append(np.array([[1.0, np.nan, 254], [0.5, 255, -1], [0.1, 0, 0]]))
    assert replay.n_bytes == 3 * (1 + 4 + 8)
