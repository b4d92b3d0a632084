"""The figure class and the style that all pictures share."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

INK = "#1f2933"
MUTED = "#66717e"
FAINT = "#dfe3e8"
BLUE = "#2563a8"
ORANGE = "#e08a1e"
RED = "#c2372f"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
SERIES = [BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#d55e00", INK]

STYLE = {
    "text.parse_math": False,  # a column may be named $x^2$
    "svg.fonttype": "none",  # text stays text: it can be searched, and any script gets the viewer's fonts
    "svg.hashsalt": "streambnc",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "savefig.dpi": 150,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw in our style, whatever the user's matplotlib settings are, and leave those as they were."""
    with matplotlib.style.context(["default", STYLE]):
        yield


@contextmanager
def quiet_about_glyphs() -> Iterator[None]:
    """For measuring text and writing SVG, where a character that matplotlib's font lacks does no harm."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A matplotlib figure that shows in a notebook without pyplot. Save it with `savefig`."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with house_style():
            super().savefig(*args, **kwargs)

    def _repr_svg_(self) -> str:
        document = io.StringIO()
        with quiet_about_glyphs():
            self.savefig(
                document, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
            )
        svg = document.getvalue()
        return svg[svg.index("<svg") :]
