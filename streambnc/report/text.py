"""Names and numbers from the data, made fit to show."""

from __future__ import annotations


def visible(name: object, limit: int = 200) -> str:
    """`name` on one line, with control characters spelt out, and the middle cut if it is over `limit`."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(name))
    if not text.strip():
        return repr(text)
    if len(text) <= limit:
        return text
    # Long names tend to differ at one end or the other.
    head = (limit - 1) // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
