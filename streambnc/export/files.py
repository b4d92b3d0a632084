"""Models as network files."""

from __future__ import annotations

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from streambnc import protocol
from streambnc.engine import State
from streambnc.export.errors import ExportError
from streambnc.export.formats import FORMATS
from streambnc.export.nodes import MAX_SIZE
from streambnc.export.plan import ExportPlan
from streambnc.storage.files import replace_atomically


def write(
    model: Any,
    path: str | os.PathLike[str],
    *,
    target: Hashable = protocol.TARGET,
    plain: bool = False,
    format: str | None = None,
    max_size: float = MAX_SIZE,
) -> list[Path]:
    """Write what `model.to_pgmpy(safe_names=True)` gives, and return the files.

    An `Ensemble` takes a file for each member: `name-1.bif`, `name-2.bif` and so on.

    Parameters
    ----------
    format
        "bif", "xmlbif", "xdsl" or "net". By default, the path's suffix. The others are as for `to_pgmpy`.

    """
    chosen = format_of(Path(path), format)

    def write_state(state: State) -> list[Path]:
        plan = ExportPlan(state, protocol.target_of(model, target), plain, safe_names=True)
        paths = paths_for(plan, Path(path))
        write_files(plan, paths, chosen, max_size)
        return paths

    return protocol.engine_of(model).inspect(write_state)


def format_of(path: Path, format: str | None) -> str:
    chosen = (format or path.suffix.removeprefix(".")).lower()
    chosen = "xmlbif" if chosen in ("xml", "bifxml") else chosen
    if chosen in FORMATS:
        return chosen
    if format:
        raise ExportError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    raise ExportError(f"{path} must end in one of .{', .'.join(FORMATS)}, unless a format is given")


def paths_for(plan: ExportPlan, path: Path) -> list[Path]:
    if not plan.is_ensemble:
        return [path]
    count = len(plan.networks)
    return [path.with_stem(f"{path.stem}-{i:0{len(str(count))}}") for i in range(1, count + 1)]


def write_files(plan: ExportPlan, paths: list[Path], format: str, max_size: float) -> None:
    for path, tables in zip(paths, plan.tables(max_size), strict=True):
        pieces = map(str.encode, FORMATS[format](tables))
        if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
            with path.open("wb") as stream:
                stream.writelines(pieces)
        else:
            replace_atomically(path, pieces)
