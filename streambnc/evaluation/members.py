"""The probabilities of each network in one of our ensembles. The kernels give only their votes."""

from __future__ import annotations

from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from streambnc.encoding.frames import Frame
from streambnc.encoding.word_cells import word_codes
from streambnc.engine import State, frame_cells
from streambnc.evaluation.batch import Batch
from streambnc.evaluation.classes import ClassCodes
from streambnc.scoring.terms import term_values
from streambnc.structure.networks import Role

_VALUES_AT_A_TIME = 2_000_000


def member_probabilities(state: State, batch: Batch, classes: ClassCodes) -> NDArray[np.float64]:
    """Rows x members x class codes; zeros where a member abstains, or the row's class is new to the model."""
    schema, index = state.schema, state.index
    members = np.flatnonzero(index.network_rows["role"] == Role.MEMBER)
    codes = classes.translate(np.arange(len(schema.classes)), schema.classes)
    if len(members) < 2 or not len(codes) or not len(batch):
        return np.zeros((len(batch), 0, len(classes)))
    leaves = [index.leaves(member) for member in members.tolist()]
    starts = np.cumsum([0, *map(len, leaves)])
    uses = sparse.csr_array(
        (np.ones(starts[-1]), np.concatenate(leaves), starts), (len(members), len(index.terms))
    )
    parts = []
    for piece in batch.pieces(max(1, _VALUES_AT_A_TIME // (len(index.terms) * len(codes)))):
        cells = _cells(state, piece)
        states = schema.states(cells)[0]
        logs = np.log(np.maximum(term_values(state, states), 1e-300)).transpose(1, 0, 2)
        joints = (uses @ logs.reshape(len(logs), -1)).reshape(len(members), len(piece), -1)
        posteriors = special.softmax(joints + _of_words(state, cells), axis=2)
        is_known = (states >= 0) & (states < schema.grids.variables["n_seen"][:, np.newaxis])
        for posterior, network in zip(posteriors, index.network_rows[members], strict=True):
            posterior[~is_known[index.items[network["first_required"] : network["end"]]].all(axis=0)] = 0
        parts.append(posteriors.transpose(1, 0, 2))
    truth = classes.encode(batch.y)
    probabilities = np.zeros((len(batch), len(members), len(classes)))
    probabilities[:, :, codes] = np.concatenate(parts)[:, :, schema.class_order]
    probabilities[~np.isin(truth, codes)] = 0
    return probabilities


def _cells(state: State, batch: Batch) -> NDArray[np.float64]:
    schema = state.schema
    if isinstance(batch.X, Frame):
        return frame_cells(state, batch.X)
    # A row with more words than any before has more cells.
    return np.array(list(zip_longest(*map(schema.row_cells, batch.X), fillvalue=np.nan)), np.float64)


def _of_words(state: State, cells: NDArray[np.float64]) -> NDArray[np.float64]:
    """What each row's words add to every member. An additive scorer weighs them outside its members."""
    sums = np.zeros((cells.shape[1], len(state.schema.classes)))
    if state.schema.words.columns and not state.scorer.is_additive:
        codes = word_codes(state.schema, cells)
        columns, rows = np.nonzero(codes >= 0)
        np.add.at(sums, rows, state.scorer.word_contributions(state, codes[columns, rows]))
    return sums
