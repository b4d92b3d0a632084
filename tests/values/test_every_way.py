"""One raw table gives one answer, whichever way it is learned and whichever way it is predicted."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc import export
from streambnc.sklearn import StreamBNCClassifier
from streambnc.values.options import ReadOptions
from streambnc_connectors.pipeline.stamps import Stamp
from streambnc_connectors.serving.answers import Served
from streambnc_connectors.serving.request_rows import request_options
from tests.values.ways import AMOUNTS, DAYS, GAPS, printed, raw_table

TYPED_DAYS = ("typed", "pandas", "arrow", "scikit-learn", "parquet")
FILES = ("csv", "jsonl", "parquet")


def frames(table):
    typed = pa.Table.from_pylist(table.typed)
    return {
        "pandas": table.frame(),
        "pandas of text": pd.DataFrame(table.cells),
        "arrow": typed,
        "polars": pl.DataFrame(table.cells),
    }


def models(table, cli):
    for way in ("typed", "cells", "records"):
        model = sb.KDBClassifier()
        for x, y in zip(getattr(table, way), table.labels, strict=True):
            model.learn_one(x, y)
        yield way, model
    for way, frame in frames(table).items():
        (model := sb.KDBClassifier()).learn_many(frame, table.labels)
        yield way, model
    estimator = StreamBNCClassifier(sb.KDBClassifier()).partial_fit(table.frame(), table.labels)
    yield "scikit-learn", estimator.classifier_
    for suffix in FILES:
        assert (
            cli(
                f"learn {table.write(suffix)} --target y --model kdb --out {suffix}.sbnc --overwrite --json"
            ).json["rejected"]
            == 0
        )
        yield suffix, sb.load(f"{suffix}.sbnc")


def answers(model, table, cli):
    def of_dicts(dicts):
        return [[each["a"], each["b"]] for each in dicts]

    model.save("m.sbnc")
    model = sb.load("m.sbnc")
    for way in ("typed", "cells", "records"):
        yield way, of_dicts(map(model.predict_proba_one, getattr(table, way)))
    for way, frame in frames(table).items():
        yield way, np.asarray(model.predict_proba_many(frame))
    estimator = StreamBNCClassifier(sb.KDBClassifier()).fit(table.frame(), table.labels)
    estimator.classifier_ = model
    yield "scikit-learn", estimator.predict_proba(pd.DataFrame(table.cells))
    for suffix in FILES:
        yield suffix, printed(cli(f"predict m.sbnc {table.write(suffix)}").rows)
    served = Served(model, Stamp("m.sbnc"), request_options(model, ReadOptions()), None)
    for way, records in {"request": table.records, "request of text": table.cells}.items():
        yield way, of_dicts(answer[1] for answer in served.answer_many(records, True, 0))


@settings(max_examples=2, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 999),
    st.sampled_from(DAYS),
    st.sampled_from(AMOUNTS),
    st.integers(-11, 12),
    st.sampled_from(GAPS),
)
@example(1, DAYS[1], AMOUNTS[1], -4, "?")
def test_every_pairing_gives_the_same_probabilities(cli, seed, day_format, amount_format, hours, gap):
    table = raw_table(seed, day_format, amount_format, hours, gap)
    expected = table.expected()
    whole = next(n for n, row in enumerate(table.typed) if None not in row.values())
    in_iso = raw_table(seed, DAYS[0], amount_format, hours, gap)
    for learned, model in models(table, cli):
        # A model that has seen no dates as text cannot know what 01/02/2024 means, and says so.
        questions = in_iso if learned in TYPED_DAYS and "/" in day_format else table
        for asked, found in answers(model, questions, cli):
            np.testing.assert_allclose(
                found, expected, atol=2e-6, err_msg=f"from {learned}, asked by {asked}"
            )
        evidence = [f"--given={name}={cell}" for name, cell in questions.cells[whole].items()]
        queries = (
            export.query(model, "class", table.typed[whole], plain=True),
            cli("query m.sbnc y --target y --plain --json", *evidence).json["probabilities"],
        )
        for answer in queries:
            np.testing.assert_allclose(
                [answer["a"], answer["b"]], expected[whole], atol=2e-6, err_msg=learned
            )
