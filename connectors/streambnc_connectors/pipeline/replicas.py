"""The file that lets the replicas of `--bias-variance` outlive a run.

It lies beside the model file and not in it, since it is ten times the size and no predictor needs it. It is
written second, so after a crash the replicas may lack the last rows, but have never seen a row to come.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.errors import ModelFileError
from streambnc.storage.container import pack
from streambnc.storage.files import read_state, replace_atomically
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord

if TYPE_CHECKING:
    from streambnc.evaluation.tracker import Observer

log = logging.getLogger(__name__)


def save_replicas(checkpoints: Checkpoints, tracker: Observer | None, record: RunRecord) -> None:
    if tracker is None or not (tracker.replicas and checkpoints.replay):
        return
    path = _path(checkpoints)
    states = [protocol.file_state(replica) for replica in tracker.replicas]
    try:
        pieces = pack({"run": _identity(record), "rows": record.rows, "replicas": states})
        replace_atomically(path, pieces, private=True)
    except (OSError, ModelFileError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RunError(f"cannot write {path}: {reason}; the model itself is saved") from error
    checkpoints.count_as_saving()


def resume_replicas(checkpoints: Checkpoints | None, tracker: Observer, record: RunRecord) -> None:
    if checkpoints is None or not tracker.replicas:
        return
    from streambnc.classifiers.loading import from_file_state

    path = _path(checkpoints)
    try:
        saved = read_state(path)
        if saved.get("run") != _identity(record) or saved["rows"] > record.rows:
            raise ModelFileError(f"{path} is of another run, or of a later checkpoint")
        replicas = [from_file_state(state, path) for state in saved["replicas"]]
        if repr(replicas) != repr(tracker.replicas):
            raise ModelFileError(f"{path} is of another model")
    except (OSError, ModelFileError) as error:
        reason = f"there is no {path}" if isinstance(error, FileNotFoundError) else error
        log.warning("the replicas start afresh, so bias and variance will be high for a while: %s", reason)
    else:
        tracker.adopt_replicas(replicas)


def change_replicas(checkpoints: Checkpoints, change: Callable[[Any], int]) -> int:
    """`change` says how much it has done to a replica. Returns the most."""
    from streambnc.classifiers.loading import from_file_state

    if not locate(path := _path(checkpoints)).exists():
        return 0
    saved = read_state(path)
    replicas = [from_file_state(state, path) for state in saved["replicas"]]
    if most := max(map(change, replicas)):
        states = list(map(protocol.file_state, replicas))
        replace_atomically(path, pack(saved | {"replicas": states}), private=True)
    return most


def _path(checkpoints: Checkpoints) -> str:
    place = checkpoints.path  # an address keeps its credentials only when it is added to
    return (place if isinstance(place, Address) else str(place)) + ".replicas"


def _identity(record: RunRecord) -> dict[str, Any]:
    return {"source": record.source, "reading": record.reading}
