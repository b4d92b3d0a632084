"""A builder of ONNX graphs, in which `graph.Gather(x, [0], axis=1)` and `x + 1` each add a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, partialmethod
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

DOUBLE, INT, UNSIGNED, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.UINT64, TensorProto.STRING
SINGLE = TensorProto.FLOAT
NOT_FOUND = -1


class Value:
    """A tensor of the graph. Both sides of an operator must have one type."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def _with(self, operator: str, *others: Any) -> Any:
        return self.graph.node(operator, self, *others)

    __add__, __sub__ = partialmethod(_with, "Add"), partialmethod(_with, "Sub")
    __mul__, __truediv__ = partialmethod(_with, "Mul"), partialmethod(_with, "Div")
    __lt__, __gt__ = partialmethod(_with, "Less"), partialmethod(_with, "Greater")
    __and__, __or__ = partialmethod(_with, "And"), partialmethod(_with, "Or")
    __mod__, __xor__ = partialmethod(_with, "Mod"), partialmethod(_with, "BitwiseXor")
    __invert__ = partialmethod(_with, "Not")

    def to(self, kind: int) -> Any:
        return self.graph.Cast(self, to=kind)

    def take(self, indices: Any, axis: int = 0) -> Any:
        return self.graph.Gather(self, indices, axis=axis)

    def sum(self, axis: int) -> Any:
        return self.graph.ReduceSum(self, [axis], keepdims=0)

    def with_axis(self, axis: int = -1) -> Any:
        return self.graph.Unsqueeze(self, [axis])

    def matches(self, pattern: str) -> Any:
        return self.graph.RegexFullMatch(self, pattern=pattern)

    def looked_up(self, table: Mapping[Any, int]) -> Any:
        return self.looked_up_in(list(table), list(table.values()))

    def looked_up_in(self, keys: Any, values: Any) -> Any:
        if not len(keys):
            return self.filled(NOT_FOUND)
        tensors = {"keys_tensor": keys, "values_tensor": values, "default_tensor": [NOT_FOUND]}
        attributes = {name: _tensor(each) for name, each in tensors.items()}
        return self.graph.LabelEncoder(self, domain="ai.onnx.ml", **attributes)

    def filled(self, value: Any) -> Any:
        return self.graph.Expand(value, self.graph.Shape(self))


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self._names = map("streambnc/{}".format, count())

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self.node, operator)

    def node(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        outputs = [next(self._names) for _ in range(n_outputs)]
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return Value(self, outputs[0]) if n_outputs == 1 else [Value(self, name) for name in outputs]

    def constant(self, values: Any) -> Any:
        self.constants.append(_tensor(values, next(self._names)))
        return Value(self, self.constants[-1].name)

    def column(self, name: str, kind: int) -> Any:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1]))
        return Value(self, name).take(0, axis=1)

    def body(self, function: Callable[..., Any], inputs: Sequence[int] = (), output: int = INT) -> Any:
        """A function of inputs of these types, as a subgraph."""
        outer, self.nodes, names = self.nodes, [], [next(self._names) for _ in inputs]
        result = self.Identity(function(*(Value(self, name) for name in names)))
        inner, self.nodes, described = self.nodes, outer, partial(helper.make_tensor_value_info, shape=None)
        return helper.make_graph(
            inner, result.name, list(map(described, names, inputs)), [described(result.name, output)]
        )

    def only_where(self, mask: Value, compute: Callable[[Value], Value], otherwise: Value) -> Any:
        """Integers, of which those under the mask are computed from their indices. The rest cost nothing."""
        indices = self.Transpose(self.NonZero(mask))
        return self.If(
            self.Size(indices) > 0,
            then_branch=self.body(lambda: self.ScatterND(otherwise, indices, compute(indices))),
            else_branch=self.body(lambda: otherwise),
        )

    def unless(self, is_wrong: Value, complaint: str, integers: Value) -> Any:
        """ONNX has no assertion, but a runtime names the node whose index is out of bounds."""
        return self.Gather([0], is_wrong.to(INT), name=complaint) + integers


def _tensor(values: Any, name: str = "") -> Any:
    array = np.asarray(values)
    return numpy_helper.from_array(np.array(values, object) if array.dtype.kind == "U" else array, name)
