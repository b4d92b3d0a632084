"""Figures arranged as a header and rows of text, for both the report and the terminal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from streambnc.report.text import decimal, percent

if TYPE_CHECKING:
    from streambnc.evaluation import Threshold

Table = tuple[list[str], list[list[Any]]]
Figures = Mapping[str, Mapping[str, Any]]

COLUMNS = {"log_loss": "log loss", "kappa": "kappa", "roc_auc": "ROC area", "pr_auc": "PR area"}
PARTS = ("error", "bias", "variance")
LOSSES = {"log": "log loss", "brier": "Brier score"}
BASELINES = {"majority": "majority class", "last_label": "last label"}
LEFT_OUT = {
    "warm_up": "{:,} before --score-from",
    "unpredicted": "{:,} that came before any prediction",
    "no_baseline": "{:,} that the baseline has no score for",
    "open": "the last {:,}, which are open, as the labels of their time are not all in",
}
# A backtest's figures: the name, the format, and 1 if more is better.
MEASURES = {
    "log_loss": ("log loss", ".4f", -1),
    "roc_auc": ("ROC area", ".4f", 1),
    "pr_auc": ("PR area", ".4f", 1),
    "review_precision": ("precision at {}", ".2%", 1),
    "review_recall": ("recall at {}", ".2%", 1),
    "review_amount": ("amount caught at {}", ".2%", 1),
    "cost": ("least cost", ",.0f", -1),
    "cost_threshold": ("its threshold", ".4g", 0),
}


def left_out(summary: Mapping[str, Any], backtest: Mapping[str, Any] | None = None) -> str:
    """A sentence on the rows that are in no figure, unless that is only the first."""
    return left_out_of(summary["rows"], summary if backtest is None else backtest["left_out"])


def left_out_of(n_rows: int, counts: Mapping[str, Any]) -> str:
    parts = [
        words.format(counts[key])
        for key, words in LEFT_OUT.items()
        if counts.get(key, 0) > (key == "unpredicted")
    ]
    return f"The scores are over {n_rows:,} rows, and leave out {', and '.join(parts)}." * bool(parts)


def headline(corner: str, figures: Figures) -> Table:
    """A row for each model's figures and for each baseline. A column that no model has is left out."""
    keys = [key for key in COLUMNS if any(model[key] is not None for model in figures.values())]
    splits = [model["bias_variance"] for model in figures.values() if "bias_variance" in model]
    parts = PARTS if any("loss" not in split for split in splits) else ()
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


def probability_split(figures: Figures) -> Table | None:
    """The replicas' log loss or Brier score and its parts, with a column for each model that has them."""
    splits = {}
    for name, model in figures.items():
        for key in ("bias_variance", "log_bias_variance"):
            if "loss" in model.get(key, ()):
                splits[name] = model[key]
                if members := model[key].get("members"):
                    splits[f"{name}, mean of {len(members)} members"] = _mean(members)
    if not splits:
        return None
    names = [LOSSES[next(iter(splits.values()))["loss"]], "its bias", "its variance"]
    rows = [
        [name, *(decimal(split[part]) for split in splits.values())]
        for name, part in zip(names, PARTS, strict=True)
    ]
    return ["replicas, all rows", *splits], rows


def bias_variance(results: Figures) -> Table:
    """Loss, bias and variance of each model, and under an ensemble the mean of its members."""
    loss = next((LOSSES[result["loss"]] for result in results.values() if "loss" in result), None)
    rows, shown = [], decimal if loss else percent
    for name, result in results.items():
        rows.append([name, *(shown(result[part]) for part in PARTS)])
        if members := result.get("members"):
            rows.append([f"{name}, mean of {len(members)} members", *map(shown, _mean(members).values())])
    return ["model", loss or "error", *PARTS[1:]], rows


def thresholds(points: Sequence[Threshold], chosen: Mapping[str, Threshold | None]) -> Table:
    """Points along the curve, and among them those that were chosen, each with what it is for."""
    aims: dict[Threshold, list[str]] = {point: [] for point in points}
    for aim, point in chosen.items():
        if point is not None:
            aims.setdefault(point, []).append(aim)
    rows = [
        [
            _level(point.threshold),
            *map(percent, (point.flagged, point.precision, point.recall)),
            f"{point.false_alarms:,}",
            f"{point.misses:,}",
            *["; ".join(aims[point])] * bool(chosen),
        ]
        for point in sorted(aims, key=lambda point: -point.threshold)
    ]
    rows += [["none", *["-"] * 5, aim] for aim, point in chosen.items() if point is None]
    header = ["threshold", "flagged", "precision", "recall", "false alarms", "misses"]
    return header + ["best for"] * bool(chosen), rows


def differences(backtest: Mapping[str, Any]) -> list[Table]:
    """A table for each model, beside what it is compared with. A lone one gets one only for new figures."""
    figures, against, keys = backtest["figures"], backtest["against"], _measures(backtest)
    if against is None:
        rows = [[measure(backtest, key), *(_cell(key, own[key]) for own in figures.values())] for key in keys]
        return [(["backtest", *figures], rows)] if set(keys) - set(COLUMNS) else []
    return [
        (
            ["backtest", name, against, "difference", ""],
            [
                [
                    measure(backtest, key),
                    *(_cell(key, figures[n][key]) for n in (name, against)),
                    *_gap(key, gaps),
                ]
                for key in keys
            ],
        )
        for name, gaps in backtest["differences"].items()
    ]


def segments(backtest: Mapping[str, Any], way: str) -> Table:
    """A row for each part and model, with the difference in the main figure."""
    keys = [key for key in _measures(backtest) if key in ("log_loss", "pr_auc", "review_recall", "cost")]
    main, is_compared = main_measure(backtest), backtest["against"] is not None
    counts = ["rows"] if backtest["cases"] is None else ["rows", "cases"]
    rows = [
        [
            "" if place else value,
            *("" if place else f"{part[count]:,}" for count in counts),
            *[name] * is_compared,
            *(_cell(key, figures[key]) for key in keys),
            *_gap(main, part["differences"].get(name, {})) * is_compared,
        ]
        for value, part in backtest["by"][way].items()
        for place, (name, figures) in enumerate(part["figures"].items())
    ]
    header = [way, *counts, *["model"] * is_compared, *(measure(backtest, key) for key in keys)]
    return header + [f"{measure(backtest, main)} difference", ""] * is_compared, rows


def about(backtest: Mapping[str, Any]) -> str:
    against, notes = backtest["against"], []
    if against is not None:
        notes.append(
            f"Differences are from {against}, with 95% intervals that allow for rows being alike for a time."
        )
        if backtest["figures"][against]["log_loss"] is None:
            notes.append(
                "Its scores are no probabilities of one class in two, so only their order is judged."
            )
    if backtest["review_share"] and backtest["by"]:
        notes.append("Each part's own top rows are reviewed.")
    return " ".join(notes)


def measure(backtest: Mapping[str, Any], key: str) -> str:
    return MEASURES[key][0].format(f"{100 * (backtest['review_share'] or 0):g}%")


def main_measure(backtest: Mapping[str, Any]) -> str:
    return "pr_auc" if any(each["log_loss"] is None for each in backtest["figures"].values()) else "log_loss"


def _measures(backtest: Mapping[str, Any]) -> list[str]:
    return [
        key for key in MEASURES if any(each.get(key) is not None for each in backtest["figures"].values())
    ]


def _cell(key: str, value: float | None) -> str:
    return "-" if value is None else "never" if value == math.inf else format(value, MEASURES[key][1])


def _gap(key: str, gaps: Figures) -> list[str]:
    """The difference with its margin, and a word for it."""
    if key not in gaps or (size := gaps[key]["difference"]) is None:
        return ["", ""]
    (_, style, sign), high = MEASURES[key], gaps[key]["high"]
    if high is None:
        return [f"{size:+{style}}", "too few"]
    verdict = "unclear" if abs(size) <= high - size else "better" if sign * size > 0 else "worse"
    return [f"{size:+{style}} ± {high - size:{style}}", verdict]


def _level(threshold: float) -> str:
    """Three digits that count, also near 1, where an overconfident model's thresholds lie."""
    if threshold > 1:
        return "never"
    n_nines = -math.floor(math.log10(max(1 - threshold, 1e-15))) - 1 if threshold > 0.9 else 0
    return f"{threshold:.{3 + n_nines}g}"


def _mean(members: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    return {part: fmean(member[part] for member in members) for part in PARTS}
