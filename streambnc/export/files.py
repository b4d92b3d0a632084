"""Models as network files."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from streambnc import protocol
from streambnc.engine import State
from streambnc.errors import missing_extra
from streambnc.export.errors import ExportError
from streambnc.export.formats import FORMATS
from streambnc.export.nodes import MAX_SIZE, check_max_size
from streambnc.export.plan import ExportPlan
from streambnc.storage.files import replace_atomically

ONNX = "onnx"
_FORMATS = (*FORMATS, ONNX)


def write(
    model: Any,
    path: str | os.PathLike[str],
    *,
    target: Hashable = protocol.TARGET,
    plain: bool = False,
    format: str | None = None,
    max_size: float = MAX_SIZE,
) -> list[Path]:
    """Write an ONNX graph, or the network that `model.to_pgmpy(safe_names=True)` gives; return the files.

    An `Ensemble` takes a file for each member: `name-1.bif`, `name-2.bif` and so on.

    Parameters
    ----------
    format
        "onnx", "bif", "xmlbif", "xdsl" or "net". By default, the path's suffix. The other keywords are as
        for `to_pgmpy`. An ONNX graph has no use for `target`.

    """
    chosen = format_of(Path(path), format)
    if chosen == ONNX:
        write_onnx(model, Path(path), plain, max_size)
        return [Path(path)]

    def write_state(state: State) -> list[Path]:
        plan = ExportPlan(state, protocol.target_of(model, target), plain, safe_names=True)
        paths = paths_for(plan, Path(path))
        write_files(plan, paths, chosen, max_size)
        return paths

    return protocol.engine_of(model).inspect(write_state)


def write_onnx(model: Any, path: Path, plain: bool, max_size: float) -> Any:
    """Returns the graph."""
    if plain:
        raise ExportError("an ONNX graph gives the model's own probabilities, and has no plain form")
    if find_spec("onnx") is None:
        raise ExportError(missing_extra("ONNX", "onnx"))
    from streambnc.export.onnx import to_onnx

    check_max_size(max_size)
    readings = protocol.columns_of(model).readings
    exported = protocol.engine_of(model).inspect(partial(to_onnx, readings=readings, max_size=max_size))
    _write(path, [exported.SerializeToString()])
    return exported.graph


def format_of(path: Path, format: str | None) -> str:
    chosen = (format or path.suffix.removeprefix(".")).lower()
    chosen = "xmlbif" if chosen in ("xml", "bifxml") else chosen
    if chosen in _FORMATS:
        return chosen
    if format:
        raise ExportError(f"the format must be one of {', '.join(_FORMATS)}, not {format!r}")
    raise ExportError(f"{path} must end in one of .{', .'.join(_FORMATS)}, unless a format is given")


def paths_for(plan: ExportPlan, path: Path) -> list[Path]:
    if not plan.is_ensemble:
        return [path]
    count = len(plan.networks)
    return [path.with_stem(f"{path.stem}-{i:0{len(str(count))}}") for i in range(1, count + 1)]


def write_files(plan: ExportPlan, paths: list[Path], format: str, max_size: float) -> None:
    for path, tables in zip(paths, plan.tables(max_size), strict=True):
        _write(path, map(str.encode, FORMATS[format](tables)))


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as stream:
            stream.writelines(pieces)
    else:
        replace_atomically(path, pieces)
