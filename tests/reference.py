"""Slow, obvious Bayesian network classifiers over lists of dicts. They share no code with streambnc."""

import functools
import itertools
import math
from collections import Counter

BACKOFF = 12.0


class Counts:
    def __init__(self, rows, labels, weights=None):
        weights = [1.0] * len(rows) if weights is None else weights
        self.data = list(zip(rows, labels, weights, strict=True))
        self.classes = sorted(set(labels))
        self.features = sorted({name for row in rows for name in row})
        self.values = {name: {row[name] for row in rows if name in row} for name in self.features}
        self._tables = {}
        self.relevance, self.dependence = functools.cache(self.relevance), functools.cache(self.dependence)

    def table(self, *names):
        """Weights by (class, *values), over the rows that have all the names."""
        if names not in self._tables:
            self._tables[names] = table = Counter()
            for row, label, weight in self.data:
                if all(name in row for name in names):
                    table[label, *(row[name] for name in names)] += weight
        return self._tables[names]

    def relevance(self, name):
        table = self.table(name)
        total = sum(table.values())
        return sum(
            n / total * math.log(n * total / (_margin(table, label, None) * _margin(table, None, value)))
            for (label, value), n in table.items()
            if n
        )

    def dependence(self, a, b):
        table = self.table(a, b)
        total = sum(table.values())
        return sum(
            n
            / total
            * math.log(
                n * _margin(table, y, None, None) / (_margin(table, y, u, None) * _margin(table, y, None, v))
            )
            for (y, u, v), n in table.items()
            if n
        )

    def evidence(self, *names, smoothing):
        """What a structure is chosen by: the information, for the share of the rows that have the names."""
        table, is_pair = self.table(*names), len(names) == 2
        n_rows, freedom = sum(table.values()), 0
        share = n_rows / max(sum(self.table(name).values()) for name in self.features)
        nats = self.dependence(*names) if is_pair else self.relevance(*names)
        for stratum in [(y,) for y in self.classes] if is_pair else [()]:
            cells = {key[-2:]: n for key, n in table.items() if key[:-2] == stratum and n}
            if cells:
                freedom += math.prod(len(set(side)) - 1 for side in zip(*cells, strict=True))
        chance = freedom / (2 * n_rows)
        doubt = math.sqrt(chance / n_rows) + 1 / n_rows
        corrected = nats - chance * (1 if smoothing == "backoff" else 1 - share)
        return round(share * corrected - (1 - share) * doubt, 11)

    def known(self, x):
        return {name: value for name, value in x.items() if value in self.values.get(name, ())}

    def prior(self, y):
        return (self.table()[y,] + 1) / (sum(self.table().values()) + len(self.classes))

    def conditional(self, x, child, parents, y, smoothing):
        if child not in x:
            return 1.0
        parents = tuple(itertools.takewhile(lambda parent: parent in x, parents))
        table = self.table(*parents, child)
        context = (y, *(x[parent] for parent in parents))
        count, total = table[*context, x[child]], sum(table[*context, value] for value in self.values[child])
        if smoothing == "laplace" or not parents:
            return (count + 1) / (total + len(self.values[child]))
        mass = BACKOFF
        if (more := 4 * (len(self.values[child]) - 32)) > 0:
            n_rows = sum(n for key, n in table.items() if key[1:-1] == context[1:]) / len(self.classes)
            mass += more**2 / (more + n_rows)
        return (count + mass * self.conditional(x, child, parents[:-1], y, smoothing)) / (total + mass)

    def joint(self, x, structure, smoothing):
        x = self.known(x)
        return {
            y: self.prior(y)
            * math.prod(self.conditional(x, *family, y, smoothing) for family in structure.items())
            for y in self.classes
        }

    def posterior(self, x, structure, smoothing):
        return normalised(self.joint(x, structure, smoothing))

    def ranked(self, smoothing="backoff"):
        return sorted(self.features, key=lambda name: -self.evidence(name, smoothing=smoothing))

    def kdb(self, k, draw=lambda child, candidates: candidates, smoothing="backoff"):
        order = self.ranked(smoothing)
        return {
            child: tuple(
                sorted(draw(child, order[:i]), key=lambda p: -self.evidence(child, p, smoothing=smoothing))[
                    :k
                ]
            )
            for i, child in enumerate(order)
        }

    def ande(self, x, n, smoothing, combine):
        x, joints = self.known(x), []
        for chosen in itertools.combinations([name for name in self.ranked() if name in x], n):
            others = {name: chosen for name in self.features if name not in chosen}
            if smoothing == "backoff":
                joints.append(
                    self.joint(x, others | {s: chosen[:i] for i, s in enumerate(chosen)}, smoothing)
                )
                continue
            table, rest = self.table(*chosen), self.joint(x, others, smoothing)
            total = sum(table.values()) + len(self.classes) * math.prod(len(self.values[s]) for s in chosen)
            joints.append(
                {y: (table[y, *(x[s] for s in chosen)] + 1) / total * rest[y] / self.prior(y) for y in rest}
            )
        joints = joints or [self.joint(x, dict.fromkeys(self.features, ()), smoothing)]
        if combine == "mean":
            joints = [normalised(joint) for joint in joints]
        if combine == "vote":
            joints = [{y: y == _first_best(joint) for y in joint} for joint in joints]
        return normalised({y: sum(joint[y] for joint in joints) for y in self.classes})


def normalised(scores):
    total = sum(scores.values())
    return {y: score / total for y, score in scores.items()}


def _first_best(scores):
    return next(y for y, score in scores.items() if math.isclose(score, max(scores.values()), rel_tol=1e-12))


def _margin(table, *pattern):
    return sum(
        n for key, n in table.items() if all(p is None or p == k for p, k in zip(pattern, key, strict=True))
    )
