"""Learn a network from a stream of web pages, hand it to pgmpy, and ask it questions."""

from pgmpy.inference import VariableElimination
from river import datasets

import streambnc as sb
from streambnc.export import query

model, adaptive = sb.KDBClassifier(k=2), sb.AdaptiveKDBClassifier(seed=1)
for page, is_phishing in datasets.Phishing():
    model.learn_one(page, is_phishing)
    adaptive.learn_one(page, is_phishing)

inference = VariableElimination(model.to_pgmpy(target="phishing"))

print("On a whole row, pgmpy gives the model's own prediction:")
print(inference.query(["phishing"], model.to_evidence(page)))
print(model.predict_proba_one(page))

print("\nWhat is not given is summed out. Is a page with a popup and no HTTPS phishing?")
print(inference.query(["phishing"], model.to_evidence({"popup_window": 1, "https": 0})))

print("\nAny variable can be asked about. Do phishing pages use HTTPS?")
print(inference.query(["https"], {"phishing": True}))
print("The same without an export:", query(model, "https", {"phishing": True}, target="phishing"))

print("\nThe adaptive model is conditional, so its export answers only for the class:")
conditional = VariableElimination(adaptive.to_pgmpy(target="phishing"))
print(conditional.query(["phishing"], adaptive.to_evidence(page)))
print(adaptive.predict_proba_one(page))

print("\nThe plain network behind it answers the rest:")
plain = VariableElimination(adaptive.to_pgmpy(target="phishing", plain=True))
print(plain.query(["https"], {"phishing": True}))
