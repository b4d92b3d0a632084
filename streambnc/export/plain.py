"""Plain networks, which describe the features as well as the class."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial

import numpy as np

from streambnc.export.nodes import Kind, Node
from streambnc.export.view import CLASS, View, aligned

_SUPERPARENT = "superparent"


def member_nodes(view: View, member: int, target: Hashable) -> list[Node]:
    """One member as it is scored."""
    nodes = []
    for term in view.leaves(member):
        scope, child = view.scope(term), view.terms[term].child
        if view.terms[term].is_joint:
            order = (CLASS, *scope)
            nodes += [
                _node(view, v, target, order[:depth], partial(_link_of_joint, view, term, depth))
                for depth, v in enumerate(order)
            ]
        elif child == CLASS:
            nodes.append(_node(view, CLASS, target, scope, partial(_whole, view, term)))
        else:
            parents = (CLASS, *scope[:-1]) if view.terms[term].has_class else scope[:-1]
            nodes.append(_node(view, child, target, parents, partial(_of_feature, view, term)))
    return nodes


def _node(
    view: View,
    variable: int,
    target: Hashable,
    parents: tuple[Hashable, ...],
    table: Callable[[], np.ndarray],
) -> Node:
    kind, name = (Kind.TARGET, target) if variable == CLASS else (Kind.FEATURE, view.feature_name(variable))
    return Node(variable, kind, name, view.size(variable), partial(view.states, variable), parents, table)


def _whole(view: View, term: int) -> np.ndarray:
    return view.table(term, {v: view.codes(v) for v in view.scope(term)})


def _of_feature(view: View, term: int) -> np.ndarray:
    values = _whole(view, term)
    return np.moveaxis(values, -1, 0) if view.terms[term].has_class else values[..., 0]


def _link_of_joint(view: View, term: int, depth: int) -> np.ndarray:
    """One link in the chain rule of P(class, superparents)."""
    joint = np.moveaxis(_whole(view, term), -1, 0)
    leading = joint.sum(axis=tuple(range(depth + 1, joint.ndim)))
    return leading / leading.sum(axis=-1, keepdims=True)


def latent_nodes(view: View, target: Hashable) -> list[Node]:
    """The mean of AnDE members' joint distributions, as one network.

    The members' graphs cannot be laid over each other without cycles. So a latent node picks a member and
    the states of its superparents, and each feature depends on only that node and the class.
    """
    n_picks = sum(math.prod(map(view.size, view.superparents(member))) for member in view.members)

    @cache
    def members() -> list[tuple[tuple[int, ...], dict[Hashable, Node]]]:
        return [
            (view.superparents(member), {node.key: node for node in member_nodes(view, member, target)})
            for member in view.members
        ]

    def by_pick(superparents: Sequence[int], values: np.ndarray, n_states: int) -> np.ndarray:
        shape = [view.size(v) for v in (CLASS, *superparents)]
        return np.broadcast_to(values, (*shape, n_states)).reshape(shape[0], -1, n_states)

    @cache
    def joint() -> np.ndarray:
        """P(class, pick)"""
        blocks = []
        for superparents, nodes in members():
            axes = (CLASS, *superparents)
            links = [aligned(nodes[v].table(), (*nodes[v].parents, v), axes) for v in axes]
            blocks.append(np.prod(np.broadcast_arrays(*links), axis=0).reshape(view.size(CLASS), -1))
        return np.concatenate(blocks, axis=1) / len(view.members)

    def of_feature(variable: int) -> np.ndarray:
        blocks = []
        for superparents, nodes in members():
            parents, table = nodes[variable].parents, nodes[variable].table
            if variable in superparents:
                parents, table = (variable,), partial(np.eye, view.size(variable))
            values = aligned(table(), (*parents, None), (CLASS, *superparents, None))
            blocks.append(by_pick(superparents, values, view.size(variable)))
        return np.concatenate(blocks, axis=1)

    def picks() -> list[str]:
        return [
            ", ".join(pick)
            for superparents, _ in members()
            for pick in itertools.product(
                *([f"{view.feature_name(s)} = {state}" for state in view.states(s)] for s in superparents)
            )
        ]

    def of_pick() -> np.ndarray:
        return joint() / joint().sum(axis=1, keepdims=True)

    return [
        _node(view, CLASS, target, (), lambda: joint().sum(axis=1)),
        Node(_SUPERPARENT, Kind.LATENT, _SUPERPARENT, n_picks, picks, (CLASS,), of_pick),
        *(
            _node(view, v, target, (CLASS, _SUPERPARENT), partial(of_feature, v))
            for v in view.plain_variables()
        ),
    ]
