"""Which networks stand for a model, what their nodes are called, and how a row becomes their evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from streambnc.encoding.word_cells import word_name
from streambnc.engine import State, public_view
from streambnc.export.conditional import ON, Conditional, on_and_off
from streambnc.export.errors import ExportError
from streambnc.export.names import Namer
from streambnc.export.nodes import Kind, Node, check_size, parents_first
from streambnc.export.plain import latent_nodes, member_nodes
from streambnc.export.view import CLASS, View

# pgmpy multiplies raw probabilities, and a float loses digits below 1e-308.
UNDERFLOW = math.log(1e-300)
# A network is too wide for that once an evenly drawn row comes this close.
_WIDE = math.log(1e-250)
# In one network all members' factors multiply, and beyond about this many they underflow on ordinary rows.
_MOST_FAMILIES = 2000


class Table(NamedTuple):
    """A node under its final names."""

    name: Hashable
    kind: Kind
    states: list[Any]
    parents: list[Table]
    # An axis for each parent, then one for the node.
    values: Callable[[], np.ndarray]


class ExportPlan:
    def __init__(self, state: State, target: Hashable, plain: bool, safe_names: bool) -> None:
        self.view = view = View(public_view(state) if safe_names else state)
        self.target, self.safe_names = target, safe_names
        self.conditional = Conditional(view) if not plain and _needs_conditional(view) else None
        self.is_ensemble = False
        if self.conditional:
            self.networks = [self.conditional.nodes(target)]
        elif view.sums_joints and len(view.plain_members) > 1:
            self.networks = [latent_nodes(view, target)]
        else:
            self.networks = [member_nodes(view, member, target) for member in view.plain_members]
            self.is_ensemble = len(self.networks) > 1 or view.votes
        if view.schema.words.codes:
            words = _word_nodes(view, self.conditional)
            self.networks = [[*nodes, *words] for nodes in self.networks]
        self.nodes = {node.key: node for nodes in self.networks for node in nodes}
        self.names = self._names()

    def _names(self) -> dict[Hashable, Hashable]:
        namer = Namer(self.safe_names, of_nodes=True)
        names: dict[Hashable, Hashable] = {}
        for kind in Kind:
            nodes = [node for node in self.nodes.values() if node.kind == kind]
            # By the features' names, since the order of the nodes changes as the model learns.
            nodes.sort(key=lambda node: str(node.name))
            names.update(zip([n.key for n in nodes], namer.claim(n.name for n in nodes), strict=True))
        return names

    def states(self, node: Node) -> list[Any]:
        return Namer(self.safe_names, of_nodes=False).claim(node.states())

    def tables(self, max_size: float) -> list[list[Table]]:
        """Each network's nodes, parents first."""
        if any(node.name == self.target for key, node in self.nodes.items() if key != CLASS):
            raise ExportError(f"the network has another node named {self.target!r}; choose another target")
        check_size(self.networks, max_size)
        states = {key: self.states(node) for key, node in self.nodes.items()}
        networks = []
        for nodes in self.networks:
            tables: dict[Hashable, Table] = {}
            for node in parents_first(nodes):
                parents = [tables[key] for key in node.parents]
                tables[node.key] = Table(
                    self.names[node.key], node.kind, states[node.key], parents, node.table
                )
            networks.append(list(tables.values()))
        return networks

    def evidence(self, codes: np.ndarray, words: list[int]) -> dict[Hashable, Any]:
        """A conditional network's last state is that for missing, which is where the code -1 points."""
        evidence = {}
        for key, node in self.nodes.items():
            if node.kind == Kind.FACTOR:
                evidence[self.names[key]] = node.states()[ON]
            elif isinstance(key, int) and key != CLASS and (self.conditional or codes[key] >= 0):
                evidence[self.names[key]] = self.states(node)[codes[key]]
        return evidence | {self.names[Kind.WORD, code]: "on" for code in words}

    def underflows(self, codes: np.ndarray, words: list[int]) -> bool:
        """Whether pgmpy's product for the class would leave the range of a float."""
        view = self.view
        of_words = view.word_scores(words, is_plain=not self.conditional).sum(axis=0)
        if self.conditional:
            return self.conditional.log_evidence(codes, of_words) < UNDERFLOW
        if self.is_ensemble:
            return False  # its own query works in logarithms
        with np.errstate(divide="ignore"):
            logs = np.log(view.row_values(codes))
        members = (
            [t for t in view.leaves(member) if view.terms[t].has_class] for member in view.plain_members
        )
        return max((logs[terms].sum(axis=0) + of_words).max() for terms in members) < UNDERFLOW


def _word_nodes(view: View, conditional: Conditional | None) -> list[Node]:
    words, parent = view.schema.words.codes, conditional.scored_class if conditional else CLASS
    chances = cache(lambda: np.exp(view.word_scores(range(len(words)), is_plain=not conditional)))

    def table(code: int) -> np.ndarray:
        return on_and_off(lambda: chances()[code])

    return [
        Node(
            (Kind.WORD, code),
            Kind.WORD,
            word_name(view.schema, word),
            2,
            ["on", "off"].copy,
            (parent,),
            partial(table, code),
        )
        for word, code in words.items()
    ]


def _needs_conditional(view: View) -> bool:
    if view.is_additive:
        return True
    if view.votes:
        return False  # no product of tables finds a member's best class
    if len(view.members) > 1:
        n_families = sum(len(view.index.leaves(member)) for member in view.members)
        return not view.sums_joints and not view.schema.words.codes and n_families <= _MOST_FAMILIES
    if view.fallbacks and view.schema.words.codes:
        return False  # words are children of one class node
    children = [view.terms[term].child for term in view.leaves(view.members[0]) if view.terms[term].has_class]
    return -sum(math.log(view.size(child)) for child in children) < _WIDE
