"""Figures arranged as a header and rows of text, for both the report and the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from streambnc.report.text import decimal, percent

Table = tuple[list[str], list[list[Any]]]
Figures = Mapping[str, Mapping[str, Any]]

COLUMNS = {"log_loss": "log loss", "kappa": "kappa", "roc_auc": "ROC area", "pr_auc": "PR area"}
PARTS = ("error", "bias", "variance")
BASELINES = {"majority": "majority class", "last_label": "last label"}


def headline(corner: str, figures: Figures) -> Table:
    """A row for each model's figures and for each baseline. A column that no model has is left out."""
    keys = [key for key in COLUMNS if any(model[key] is not None for model in figures.values())]
    parts = PARTS if any("bias_variance" in model for model in figures.values()) else ()
    header = [corner, "accuracy", *(COLUMNS[key] for key in keys)]
    header += ["replica error" if part == "error" else part for part in parts]
    rows = [
        [
            name,
            percent(model["accuracy"]),
            *(decimal(model[key]) for key in keys),
            *(percent(model.get("bias_variance", {}).get(part)) for part in parts),
        ]
        for name, model in figures.items()
    ]
    first = next(iter(figures.values()))
    for key, name in BASELINES.items():
        row = [
            name,
            percent(first[f"{key}_accuracy"]),
            *[decimal(first[f"{key}_log_loss"])] * ("log_loss" in keys),
        ]
        rows.append(row + [""] * (len(header) - len(row)))
    return header, rows


def by_class(figures: Figures) -> Table:
    """Each class's rows, with every model's precision and recall. The models must have seen one stream."""
    prefixes = [f"{name} " if len(figures) > 1 else "" for name in figures]
    header = ["class", "rows", *(prefix + key for prefix in prefixes for key in ("precision", "recall"))]
    rows = [
        [
            models[0]["label"],
            f"{models[0]['rows']:,}",
            *(percent(model[key]) for model in models for key in ("precision", "recall")),
        ]
        for models in zip(*(model["classes"] for model in figures.values()), strict=True)
    ]
    return header, rows


def bias_variance(results: Figures) -> Table:
    """Error, bias and variance of each model, and under an ensemble the mean of its members."""
    rows = []
    for name, result in results.items():
        rows.append([name, *(percent(result[part]) for part in PARTS)])
        if members := result.get("members"):
            means = (fmean(member[part] for member in members) for part in PARTS)
            rows.append([f"{name}, mean of {len(members)} members", *map(percent, means)])
    return ["model", *PARTS], rows
