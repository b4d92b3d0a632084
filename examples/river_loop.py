"""Predict, then learn, one row at a time; then ask the model why, and save it."""

from river import datasets, metrics

import streambnc as sb

model = sb.AdaptiveKDBClassifier(seed=0)
accuracy = metrics.Accuracy()
for x, y in datasets.Phishing():
    accuracy.update(y, model.predict_one(x))
    model.learn_one(x, y)

print(accuracy)
print(model.debug_one(x))

model.save("phishing.sbnc")
print(f"{sb.load('phishing.sbnc').n_rows} rows are saved in phishing.sbnc")
