"""Summaries and explanations of a model, for people."""
