"""Joining events with labels that come later."""

from streambnc_connectors.join.core import LabelJoin

__all__ = ["LabelJoin"]
