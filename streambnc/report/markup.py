"""Pieces of HTML. Every plain string that goes in is escaped; only `Html` passes as it is."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Sequence

from streambnc.report.picture import Picture
from streambnc.report.text import visible

SMALLEST_SCALE = 0.8


class Html(str):
    """Text that is markup already."""


def tag(name: str, /, *children: object, **attributes: str) -> Html:
    """An element. In an attribute's name, an underscore is a hyphen, or at the end nothing (`class_`)."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(v)}"' for key, v in attributes.items()
    )
    inside = "".join(c if isinstance(c, Html) else html.escape(str(c), quote=False) for c in children)
    return Html(f"<{name}{pairs}>{inside}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> Html:
    """A table whose first column names the rows. A cell that is `Html` must be a whole <td>."""
    body = [
        tag(
            "tr",
            tag("th", _cell(name), scope="row"),
            *(c if isinstance(c, Html) else tag("td", _cell(c)) for c in cells),
        )
        for name, *cells in rows
    ]
    head = tag("tr", *(tag("th", _cell(name), scope="col") for name in header))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body), class_=kind), class_="scroll")


def _cell(value: object) -> str:
    return "" if value == "" else visible(value)


def image(picture: Picture, description: str, kind: str = "") -> Html:
    """One that would have to shrink until its text is hard to read scrolls instead."""
    least = f"--least: {SMALLEST_SCALE * picture.get_figwidth():.2f}in"
    svg = Html(picture._repr_svg_())
    return tag("div", svg, class_=f"picture {kind}", style=least, role="img", aria_label=description)


def either_width(draw: Callable[..., Picture], description: str) -> Html:
    """A picture for a desk and one for a phone, of which the style sheet shows one."""
    return tag("div", image(draw(), description, "desk"), image(draw(narrow=True), description, "phone"))


def card(title: str, explanation: str, *content: Html, wide: bool = False) -> Html:
    return tag("article", tag("h3", title), tag("p", explanation), *content, class_="wide" if wide else "")
