"""What the run loop asks of a source of rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Reject:
    """A row or message that could not be read."""

    where: str
    reason: str
    text: str


@dataclass
class Chunk:
    """Some rows, and the position that a resumed run goes on from once they are learned."""

    table: pa.Table
    position: dict[str, Any]
    rejects: list[Reject] = field(default_factory=list)


class Source(Protocol):
    def identity(self) -> dict[str, Any]:
        """JSON that tells this source from another, with no secrets in it."""

    def chunks(self, position: dict[str, Any] | None = None) -> Iterator[Chunk]:
        """The rows after `position`. An idle source yields empty chunks, so the caller keeps control."""
