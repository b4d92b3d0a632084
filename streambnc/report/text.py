"""Names and numbers from the data, made fit to show."""

from __future__ import annotations

from rich.cells import cell_len, chop_cells

from streambnc.escapes import harmless


def visible(name: object, limit: int = 200) -> str:
    """`name` on one line, with the middle cut if it is wider than `limit` letters. 温 counts as two."""
    text = harmless(name)
    if not text.strip():
        return ascii(text)
    if cell_len(text) <= limit:
        return text
    # Long names tend to differ at one end or the other.
    head = chop_cells(text[:limit], (limit - 1) // 2)[0]
    tail = chop_cells(text[-limit:][::-1], limit - 1 - cell_len(head))[0][::-1]
    return f"{head}…{tail}"


def wrapped(text: str, width: int) -> str:
    from rich.console import Console  # every command imports this module, and few wrap text
    from rich.text import Text

    return "\n".join(line.plain.rstrip() for line in Text(text).wrap(Console(), width))


def folded(name: object, width: int) -> str:
    """A name on one line or two, broken between words if it then fits."""
    text = visible(name, 2 * width - 1)
    lines = wrapped(text, width)
    return lines if lines.count("\n") < 2 else "\n".join(chop_cells(text, width))


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
