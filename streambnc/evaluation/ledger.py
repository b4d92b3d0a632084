"""Trackers that were pickled in format 2 name this module and class."""

from streambnc.evaluation.running_split import RunningSplit as Ledger

__all__ = ["Ledger"]
