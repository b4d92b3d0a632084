"""From what is known about a disease to a drawn network, a what-if and an export.

The table is scikit-learn's: 442 diabetes patients, and how far the disease had gone a year later (Efron,
Hastie, Johnstone and Tibshirani, 2004). It writes diabetes.png and diabetes.bif.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.metrics import accuracy_score, log_loss

import streambnc as sb

table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
patients = table.rename(columns={"bp": "pressure", "s3": "hdl", "s6": "glucose"})
patients = patients[["age", "sex", "bmi", "pressure", "hdl", "glucose"]]
course = (progression > progression.median()).map({True: "fast", False: "slow"})
is_tested = np.arange(len(course)) % 4 == 0

model = sb.BayesianNetworkClassifier(
    target="course",
    # Round cut points in place of quantiles, so that the states read well.
    bins={"age": [40, 60], "bmi": [25, 30], "pressure": [100], "hdl": [40, 60], "glucose": [100]},
    required_edges=[("age", "pressure"), ("bmi", "pressure"), ("bmi", "course")],
    # Nothing causes age or sex, and what happens a year later causes nothing.
    forbidden_edges=[(other, fixed) for fixed in ("age", "sex") for other in patients if other != fixed]
    + [("course", name) for name in patients],
)
model.learn_many(patients[~is_tested], course[~is_tested])
model.restructure()
print("edges:", ", ".join(f"{parent} -> {child}" for parent, child in model.edges))
model.draw().savefig("diabetes.png", dpi=150)

shares = course[~is_tested].value_counts(normalize=True).sort_index()
for name, chances in [
    ("model", model.predict_proba_many(patients[is_tested]).to_numpy()),
    ("constant", np.tile(shares, (is_tested.sum(), 1))),
]:
    accuracy = accuracy_score(course[is_tested], shares.index[chances.argmax(axis=1)])
    print(f"{name}: accuracy {accuracy:.1%}, log loss {log_loss(course[is_tested], chances):.3f}")

# This compares patients who differ. It does not show what losing weight would do to one of them.
for bmi in 23, 33:
    answer = sb.export.query(model, "course", {"bmi": bmi})
    low, high = answer.intervals["fast"]
    print(
        f"P(fast | bmi {bmi}) = {answer['fast']:.3f}; {answer.rows:.0f} patients give {low:.2f} to {high:.2f}"
    )

sb.export.write(model, "diabetes.bif")
