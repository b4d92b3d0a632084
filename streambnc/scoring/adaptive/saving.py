"""The adaptive scorer's records as plain arrays, and the checks that make a file's safe for the kernel."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.heads import LATE, UNPREDICTED
from streambnc._kernels.memory import COLUMN_ORDER, KEPT_CLASS, KEPT_ROW, PREDICTION
from streambnc._kernels.records import LABEL_COLUMN
from streambnc.scoring.adaptive.memory import Sizes, Used
from streambnc.scoring.adaptive.neighbours import LAG_ROWS
from streambnc.scoring.terms import Model

Saved = dict[str, Any]
Options = TypeVar("Options", bound=Any)

# These follow from the kept rows' labels and clocks.
_LINKS = ("next", "oldest", "newest")


def require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"inconsistency in {part}")


def by_field(records: np.ndarray, but: tuple[str, ...] = ()) -> Saved:
    return {name: records[name].copy() for name in records.dtype.names or () if name not in but}


def from_fields(fields: Saved, kind: np.dtype) -> np.ndarray:
    records = np.zeros(len(next(iter(fields.values()))), kind)
    for name, values in fields.items():
        records[name] = values
    return records


def memory_state(used: Used) -> Saved:
    def predictions(records: np.ndarray, inputs: np.ndarray, scores: np.ndarray) -> Saved:
        return {"records": by_field(records), "inputs": inputs, "scores": scores}

    return used._asdict() | {
        "kept_rows": by_field(used.kept_rows, _LINKS),
        "kept_classes": by_field(used.kept_classes, _LINKS),
        "kept_columns": by_field(used.kept_columns),
        "waiting": predictions(*used.waiting),
        "late": predictions(*used.late),
        "track_records": list(map(by_field, used.track_records)),
    }


def memory_from(saved: Saved) -> Used:
    def predictions(part: Saved) -> list[np.ndarray]:
        return [
            from_fields(part["records"], PREDICTION),
            np.asarray(part["inputs"], np.int16),
            part["scores"],
        ]

    return Used(
        from_fields(saved["kept_rows"], KEPT_ROW),
        from_fields(saved["kept_classes"], KEPT_CLASS),
        np.asarray(saved["kept_cells"], float),
        np.asarray(saved["kept_chances"], np.float32),
        from_fields(saved["kept_columns"], COLUMN_ORDER),
        np.asarray(saved["fingerprints"], np.int64),
        np.array(saved["sketches"], np.float32, ndmin=2)[: len(saved["fingerprints"])],
        np.asarray(saved["sketching"], np.float32),
        predictions(saved["waiting"]),
        predictions(saved["late"]),
        [from_fields(fields, PREDICTION) for fields in saved["track_records"]],
        list(saved["track_scores"]),
    )


def checked_settings(options: Options, saved: Saved) -> tuple[Options, Constants]:
    constants = Constants(**{name: float(value) for name, value in saved.items()})
    require(all(0 <= value < 2**31 for value in constants), "the constants")
    require(constants.trial_gap >= 1, "the constants")
    is_whole = all(type(n) is int and -1 <= n < 2**63 for n in (options.label_delay, options.seed, options.k))
    require(is_whole and 0 < options.max_bytes < np.inf and options.n_members >= 1, "the options")
    return options, constants


def check_memory(used: Used, status: np.ndarray, pools: np.ndarray, sizes: Sizes, model: Model) -> None:
    """Whatever the kernel uses as an index or a bound. Arrays of the wrong shape fail to be copied."""
    n_classes, labels = len(model.schema.classes), used.kept_rows["label"]
    require(status.shape == (1,) and pools.shape == (3,) and len(used.track_records) == 2, "the scorer")
    counters = [status[name].item() for name in status.dtype.names or ()]
    require(all(0 <= value < 2**62 for value in counters if type(value) is int), "the scorer")
    require(status["regime"] <= UNPREDICTED and 0 <= status["steps_owed"] < 1, "the scorer")
    require(status["lag_rows"] <= LAG_ROWS and 0 <= status["unit"] < np.inf, "the scorer")
    require(len(used.sketches) == len(used.fingerprints), "the predictions")
    require(0 <= status["lateness"] < 2**53 and (pools["n_records"] >= 0).all(), "the scorer")
    require(
        not model.index.terms or model.schema.n_columns <= sizes.n_columns <= 2 * model.schema.n_columns,
        "the columns",
    )
    require(((labels >= 0) & (labels < n_classes)).all(), "the kept rows")
    require(not len(labels) or np.array_equal(used.kept_cells[:, LABEL_COLUMN], labels), "the kept rows")
    require(
        ((used.kept_classes["n_offered"] >= 0) & (used.kept_classes["n_offered"] < 2**62)).all(),
        "the classes",
    )
    for records in (used.waiting[0], used.late[0], *used.track_records):
        is_sound = (
            (records["n_classes"] <= n_classes)
            & (records["n_classes"] >= (records["labelled"] == 0))
            & (records["clock"] <= model.n_rows)
        )
        is_sound &= (records["regime"] >= 0) & (records["regime"] <= LATE + 1)
        if records is not used.waiting[0]:
            is_sound &= (records["label"] >= 0) & (records["label"] < records["n_classes"])
        require(is_sound.all(), "the predictions")
