"""Learn the belief network of Pickens (2019) from samples, and ask it why Bat ate ice cream."""

import numpy as np
import pandas as pd
from pgmpy.inference import VariableElimination

import streambnc as sb

N_DAYS = 50_000
# The paper's table 3: P(ate | hungry, hot), with False first.
APPETITE = np.array([[0.2, 0.7], [0.7, 0.9]])

rng = np.random.default_rng(0)
days = pd.DataFrame({"hot": rng.random(N_DAYS) < 0.7, "hungry": rng.random(N_DAYS) < 0.6})
ate = pd.Series(rng.random(N_DAYS) < APPETITE[days["hungry"].astype(int), days["hot"].astype(int)])

model = sb.BayesianNetworkClassifier(search="hill_climb", target="ate")
model.learn_many(days, ate)
print("edges:", ", ".join(f"{parent} -> {child}" for parent, child in model.edges))

# As a classifier, it predicts the class from the other variables.
eats = model.predict_proba_one({"hot": True, "hungry": False})[True]
print(f"P(ate | hot, not hungry) = {eats:.3f} (the paper's table has 0.7)")

# As a pgmpy network, it answers in any direction.
inference = VariableElimination(model.to_pgmpy(target="ate"))
was_hot = inference.query(["hot"], {"ate": True}, show_progress=False).get_value(hot=True)
print(f"P(hot | ate) = {was_hot:.3f} (the paper's tables give 0.793)")
