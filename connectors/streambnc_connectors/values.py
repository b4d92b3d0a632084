"""What a user may say about how a source is read."""

from streambnc.values.options import ReadOptions

__all__ = ["ReadOptions"]
