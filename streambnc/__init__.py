"""Bayesian network classifiers learned from streams."""
