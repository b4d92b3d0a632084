"""The flags that say how long an event waits for its label."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streambnc.cli.flags import Group, flag
from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc.values.options import ReadOptions

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class TimeoutFlags(Group):
    panel = "Late labels"
    label_timeout: str | None = flag(
        "How long an event waits: 90s, 15m, 12h, 30d (the default) or never.", "TIME"
    )
    default_label: str | None = flag("The label of an event that timed out. Else it is dropped.", "VALUE")

    def timeout_in_a_table(self) -> float | None:
        """Unless a flag says otherwise, a table holds every label, however late."""
        return timeout_of(self.label_timeout) if self.given(TimeoutFlags) else None

    def default_class(self, options: ReadOptions) -> Any:
        """Read as a cell of the label column is: 0 is a number, even before any label has shown that."""
        import pyarrow as pa

        from streambnc.values.tables import TableReader

        if self.default_label is None:
            return None
        name = "the default label"
        text = (name,) if options.target in options.text else ()
        others: dict[str, Any] = {"number": (), "nominal": (), "keep_text": (), "weight": None}
        reader = TableReader(replace(options, target=name, text=text, **others))
        table, faults = reader.read(pa.table({name: [self.default_label]}))
        if faults:
            raise StreamBNCError(f"--default-label {self.default_label!r} means missing, so it is no label")
        return table[name][0].as_py()


def timeout_of(text: str | None) -> float | None:
    """In seconds, or None for never."""
    from streambnc_connectors.join.core import DEFAULT_TIMEOUT

    seconds = DEFAULT_TIMEOUT if text is None else seconds_of("--label-timeout", text)
    return seconds if math.isfinite(seconds) else None


def seconds_of(name: str, text: str) -> float:
    """A number needs its unit: 30 might mean days as well as seconds."""
    if text in ("0", "never"):
        return 0.0 if text == "0" else math.inf
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", text)):
        raise StreamBNCError(f"{name} takes a time such as 90s, 15m, 12h or 30d, or never; not {text!r}")
    return float(match[1]) * _SECONDS[match[2]]


def as_text(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{round(seconds / _SECONDS[unit], 1):,g}{unit}"
