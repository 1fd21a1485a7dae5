"""
Elasticities from a translog, averaged over models
==================================================

A translog frontier with three inputs has six second-order terms, and few theories say
which belong. We keep the first-order terms, and average over all choices of the rest.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from skssm import StochasticFrontierSelector
from skssm.datasets import load_produc
from skssm.frontier import InclusionDisplay, Translog

states, output = load_produc(return_X_y=True, as_frame=True)
names = {"pc": "private", "pcap": "public", "emp": "labour"}
X = states[["state", "year", *names, "unemp"]].rename(columns=names)
y = np.log(output)

panel = {"entity_column": "state", "time_column": "year"}
first_order = ["log(private)", "log(public)", "log(labour)"]
pipeline = make_pipeline(
    Translog(passthrough=["unemp"], **panel),
    StochasticFrontierSelector(forced=first_order, **panel),
).fit(X, y)
selector = pipeline[-1]
print(selector.summary().round(3))
InclusionDisplay.from_estimator(pipeline)

# %%
# No single model holds all the weight, which is the reason to average.

print(selector.models()[["weight", "log_marginal_likelihood"]].head().round(2))

# %%
# Elasticities and returns to scale
# ---------------------------------
# The logarithms are centred, so the first-order coefficients are the elasticities at
# the sample's geometric mean, and their sum is the returns to scale there. The best
# model's covariance gives that sum a standard error.

elasticities = selector.summary().loc[first_order, "estimate"]
print(elasticities.round(3), f"\nAveraged returns to scale: {elasticities.sum():.3f}")

best = selector.best_estimator_
table = best.summary()
picks = table.index.isin(first_order)
total, variance = table["estimate"] @ picks, picks @ best.covariance_ @ picks
print(f"In the best model: {total:.3f}, standard error {np.sqrt(variance):.3f}")
plt.show()
