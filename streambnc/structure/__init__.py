"""Counts to networks, as pure functions."""
