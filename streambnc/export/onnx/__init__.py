"""A model as an ONNX graph from raw columns to probabilities. See docs/onnx.md."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from onnx import helper

import streambnc
from streambnc.engine import State, public_view
from streambnc.errors import first_few
from streambnc.export.errors import ExportError
from streambnc.export.onnx.columns import read_states
from streambnc.export.onnx.graph import DOUBLE, Graph
from streambnc.export.onnx.terms import Terms
from streambnc.export.view import View
from streambnc.values.reading import Reading

# The first with operators on text.
_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 4}, 9
# Protobuf holds 2 GiB, and the keys need room too.
_MOST_MIB = 1024


def to_onnx(state: State, readings: Mapping[Hashable, Reading], max_size: float) -> Any:
    schema, graph = state.schema, Graph()
    if schema.text:
        names = first_few(sorted(map(repr, schema.text)), 5)
        raise ExportError(f"ONNX cannot split text into words, as the model does with {names}")
    if schema.has_words:
        raise ExportError("ONNX takes fixed columns, and this model counts the rare keys of sparse rows")
    view = View(public_view(state))
    if not schema.features:
        raise ExportError("the model has no columns for an ONNX graph to take")
    terms = Terms(view, min(max_size, _MOST_MIB))
    probabilities = terms.probabilities(graph, read_states(graph, view.schema, schema, readings))
    places = {str(name): place for place, name in enumerate(readings)}
    graph.inputs.sort(key=lambda column: places.get(column.name, len(places)))
    classes = _as_array(schema.classes)
    label = graph.Gather(classes, graph.ArgMax(probabilities, axis=1, keepdims=0))
    outputs = []
    for name, value, kind, width in (
        ("label", label, helper.np_dtype_to_tensor_dtype(classes.dtype), []),
        ("probabilities", probabilities, DOUBLE, [len(classes)]),
    ):
        graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))
    for name, n_uses in Counter(["", *(each.name for each in (*graph.inputs, *outputs))]).items():
        if n_uses > 1:
            raise ExportError(
                f"no column of an ONNX graph can be named {name!r}, as that is taken; rename it"
            )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "streambnc", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="streambnc",
        producer_version=streambnc.__version__,
    )
    helper.set_model_props(model, {"classes": json.dumps(classes.tolist())})
    return model


def _as_array(classes: list[Hashable]) -> np.ndarray:
    """Labels that are not all booleans, or all numbers, become text."""
    if all(isinstance(label, int | float) for label in classes) and np.array(classes).dtype.kind in "bif":
        return np.array(classes)
    return np.array(list(map(str, classes)), object)
