"""Warnings about data that reads without error but is probably not what the user meant."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["Advisor"]


class Advisor:
    """Looks at the first rows of a run, and gives each warning once."""

    def check_training(self, table: pa.Table, target: str) -> list[str]:
        return []

    def check_predicting(self, table: pa.Table, known: Mapping[Any, Collection[Any] | None]) -> list[str]:
        return []
