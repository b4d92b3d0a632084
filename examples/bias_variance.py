"""Why does a model err? Bias and variance by cross-validation, and then along a stream that changes."""

import pyarrow as pa
from river import datasets, tree

import streambnc as sb
from streambnc.evaluation import RollingBiasVariance, bias_variance

# Any River classifier can stand beside ours. One seed gives them all the same folds.
rows, labels = zip(*datasets.Phishing(), strict=True)
X = pa.Table.from_pylist(list(rows))
models = {
    "naive Bayes": sb.NaiveBayesClassifier(),
    "kDB, k=3": sb.KDBClassifier(k=3),
    "random kDB, k=3": sb.RandomKDBClassifier(k=3),
    "Hoeffding tree": tree.HoeffdingTreeClassifier(),
}
print("Phishing sites, 10 x 3-fold cross-validation")
for name, model in models.items():
    result = bias_variance(model, X, labels, seed=1)
    print(f"  {name:<16} {result}")
    if result.members:
        print(f"  {'  first member':<16} {result.members[0]}")

# After 6,000 rows the rule behind the labels changes. A model that never forgets goes on making the same
# mistakes in every replica, which is bias; one that forgets recovers.
stream = [
    *datasets.synth.Agrawal(classification_function=1, seed=1).take(6000),
    *datasets.synth.Agrawal(classification_function=2, seed=2).take(6000),
]
remembering = RollingBiasVariance(sb.KDBClassifier(), window=1000, seed=1)
forgetting = RollingBiasVariance(sb.KDBClassifier(half_life=500), window=1000, seed=1)
print("\nBias over the last 1,000 rows\n    rows  remembering  forgetting")
for start in range(0, len(stream), 1000):
    rows, labels = zip(*stream[start : start + 1000], strict=True)
    X = pa.Table.from_pylist(list(rows))
    remembering.update_many(X, labels)
    forgetting.update_many(X, labels)
    print(f"  {remembering.n_rows:>6,}  {remembering.get().bias:>11.3f}  {forgetting.get().bias:>10.3f}")
