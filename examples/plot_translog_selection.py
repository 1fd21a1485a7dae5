"""
Elasticities from a translog, averaged over models
==================================================

A translog frontier with three inputs has six squares and products, and few theories say
which belong. We average over all choices of them, and then read off each state's
elasticities.
"""

import matplotlib.pyplot as plt

from skssm import StochasticFrontierSelector
from skssm.datasets import load_produc
from skssm.frontier import InclusionDisplay, TranslogFrontier

states, y = load_produc(return_X_y=True, as_frame=True)
inputs = ["pc", "pcap", "emp"]  # private capital, public capital and employment
X = states[["state", "year", *inputs]]

# %%
# Average over the terms
# ----------------------
# The inputs are in every model. A square or a product enters only with its factors.

panel = {"entity_column": "state", "time_column": "year"}
selector = StochasticFrontierSelector(forced=inputs, **panel)
model = TranslogFrontier(selector).fit(X, y)
print(model.summary().round(3).to_string())
InclusionDisplay.from_estimator(model)

# %%
# No single model holds all the weight, which is the reason to average.

for columns, weight in model.estimator_.models()[["columns", "weight"]].head().values:
    print(f"{weight:.2f}", *columns)

# %%
# Elasticities and returns to scale
# ---------------------------------
# Their errors include the doubt about which terms belong. Public capital seems to lower
# output, though its interval reaches zero.

table = model.elasticities(X)
print(table.mean().round(3))

last = table[X["year"] == X["year"].max()]
employment = X.loc[last.index, "emp"]
_, axes = plt.subplots(1, 4, figsize=(10, 3), sharey=True, layout="constrained")
for ax, name in zip(axes, [*inputs, "returns_to_scale"], strict=True):
    ax.errorbar(employment, last[name], 1.96 * last[f"{name}_se"], fmt=".", lw=0.6)
    ax.axhline(int(name == "returns_to_scale"), color="black", lw=0.8)
    ax.set(title=name.replace("_", " "), xscale="log", xlabel="employment, thousands")
axes[0].set_ylabel("elasticity in 1986, 95% interval")
plt.show()
