"""The HTML report: the models side by side, and then each one in detail."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.classifiers.adaptive import AdaptiveKDBClassifier
from streambnc.report import cards, plots, tables
from streambnc.report.markup import Html, card, either_width, table, tag
from streambnc.report.text import counted, visible

if TYPE_CHECKING:
    from streambnc.evaluation import BiasVariance, Threshold, Tracker
    from streambnc.evaluation.backtest import Backtest

    Chosen = Mapping[str, Threshold | None]

# Names come from the data. They are escaped, and besides the page may neither run nor fetch anything.
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
HEAD = f"""<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">"""


def render(
    trackers: Mapping[str, Tracker],
    title: str,
    cross_validated: Mapping[str, BiasVariance],
    chosen: Mapping[str, Chosen],
    backtest: Backtest | None,
) -> str:
    summaries = {name: tracker.summary() for name, tracker in trackers.items()}
    first = next(iter(trackers.values()))
    late = f", with labels {first.delay:,} rows late" if first.delay > 1 else ""
    late = ", with labels at their own times" if first.has_label_times else late
    body = [
        tag("h1", visible(title)),
        tag("p", f"{first.n_rows:,} rows, each scored before it was learned{late}."),
        tag("div", *_overview(trackers, summaries, cross_validated, backtest), class_="cards"),
    ]
    for name, tracker in trackers.items():
        body += _model_section(
            name, tracker, summaries[name], cross_validated.get(name), chosen.get(name, {})
        )
    style = Html(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = tag("head", Html(HEAD), tag("title", visible(title)), tag("style", style))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', tag('main', *body)), lang='en')}\n"


def _overview(
    trackers: Mapping[str, Tracker],
    summaries: tables.Figures,
    cross_validated: Mapping[str, BiasVariance],
    backtest: Backtest | None,
) -> Iterator[Html]:
    first = next(iter(summaries.values()))
    scores = [table(*tables.headline("all rows", summaries), "scores")]
    if left_out := tables.left_out(first, backtest.summary if backtest else None):
        scores.append(tag("p", left_out))
    if first["rolling"]["rows"] < first["rows"]:
        rolling = {name: summary["rolling"] for name, summary in summaries.items()}
        scores.append(table(*tables.headline(f"last {first['rolling']['rows']:,} rows", rolling), "scores"))
    if split := tables.probability_split(summaries):
        scores.append(table(*split, "split"))
    for name, summary in summaries.items():
        if summary["warning"]:
            scores.append(
                tag("p", tag("strong", f"Do not trust {visible(name)}:"), f" {summary['warning']}.")
            )
    explanation = (
        "Log loss judges the probabilities, and lower is better; for kappa and the areas, 1 is perfect."
        " The baselines go by the class frequencies so far, and by the latest label."
    )
    if first["positive"] is not None:
        explanation += f" The PR area is for the class {visible(first['positive'])}."
    if "bias_variance" in first:
        explanation += (
            " Replicas each learn a random two thirds of the rows. Bias is the loss that they share,"
            " whether from noisy labels or from a fault of the model. Variance is what their"
            " disagreeing adds."
        )
    yield card("Scores", explanation, *scores, wide=True)
    if findings := cards.diagnosis(trackers):
        yield findings
    if backtest is not None:
        yield from cards.backtest(backtest)
    if cross_validated:
        results = tables.bias_variance({name: result.to_dict() for name, result in cross_validated.items()})
        yield card(
            "Cross-validation", "The rows are shuffled, so drift plays no part.", table(*results), wide=True
        )
    if len(trackers) > 1 and first["rows"]:
        picture = either_width(
            partial(plots.errors_side_by_side, trackers), "The error of each model over time"
        )
        yield card(
            "Error side by side", cards.span_of_points(next(iter(trackers.values()))), picture, wide=True
        )


def _model_section(
    name: str, tracker: Tracker, summary: dict[str, Any], cross_validated: BiasVariance | None, chosen: Chosen
) -> list[Html]:
    learned = protocol.summary_of(tracker.model) if protocol.has_engine(tracker.model) else None
    facts = [type(tracker.model).__name__]
    if learned is not None:
        facts += [
            counted(len(learned.features), "feature"),
            counted(len(learned.classes), "class", "classes"),
            f"{learned.n_bytes / 2**20:,.1f} MiB",
            counted(learned.n_restructurings, "restructuring"),
            *(f"to stay within max_size, {visible(notice)}" for notice in learned.notices),
        ]
    is_saved = getattr(tracker, "is_saved", False)
    facts += ["as it was saved: it learned none of these rows"] * is_saved
    shown: list[Html | None] = []
    if tracker.n_rows:
        shown.append(cards.over_time(tracker, None if is_saved else learned))
    if learned is not None and learned.features:
        if isinstance(tracker.model, AdaptiveKDBClassifier):
            shown += cards.whole_model(learned, protocol.overview_of(tracker.model))
        else:
            shown += cards.network_and_features(learned)
    if tracker.n_rows:
        by_class = [cards.confusion(tracker), cards.classes(summary)]
        charts = [cards.calibration(tracker, summary), cards.members(tracker, cross_validated)]
        # The two tables share a column when that leaves no hole beside a lone chart.
        shown += [tag("div", *by_class, class_="column")] if charts.count(None) == 1 else by_class
        shown += [*charts, cards.thresholds(tracker, chosen)]
    return [
        tag("h2", visible(name)),
        tag("p", " · ".join(facts)),
        tag("div", *filter(None, shown), class_="cards"),
    ]
