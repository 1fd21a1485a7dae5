"""
Elasticities from a translog, averaged over models
==================================================

A translog frontier with three inputs and a trend has ten second-order terms, and few
theories say which belong. We average over all choices of them, and then read off each
state's elasticities.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from skssm import StochasticFrontierSelector
from skssm.datasets import load_produc
from skssm.frontier import InclusionDisplay, Translog, elasticities

states, output = load_produc(return_X_y=True, as_frame=True)
inputs = {"pc": "private", "pcap": "public", "emp": "labor"}
X = states[["state", "year", *inputs]].rename(columns=inputs)
y = np.log(output)

# %%
# Average over the terms
# ----------------------
# A square or a product may enter only together with its factors.

panel = {"entity_column": "state", "time_column": "year"}
translog = Translog(trend=True, **panel)
selector = StochasticFrontierSelector(requires=translog.requirements(X), **panel)
pipeline = make_pipeline(translog, selector).fit(X, y)
print(selector.summary().round(3).to_string())
InclusionDisplay.from_estimator(pipeline)

# %%
# No single model holds all the weight, which is the reason to average.

print(selector.models()[["weight", "log_marginal_likelihood"]].head().round(2))

# %%
# Elasticities and returns to scale
# ---------------------------------
# Under a translog they differ from row to row. Their errors include the doubt about
# which terms belong. Public capital seems to lower output in most states, which is a
# reason to distrust the frontier there.

table = elasticities(pipeline, X)
print(table.mean().round(3))

last = table[X["year"] == X["year"].max()]
employment = X.loc[last.index, "labor"]
_, axes = plt.subplots(1, 4, figsize=(10, 3), sharey=True, layout="constrained")
for ax, name in zip(axes, [*inputs.values(), "returns_to_scale"], strict=True):
    ax.errorbar(employment, last[name], 1.96 * last[f"{name}_se"], fmt=".", lw=0.6)
    ax.axhline(int(name == "returns_to_scale"), color="black", lw=0.8)
    ax.set(title=name.replace("_", " "), xscale="log", xlabel="employment, thousands")
axes[0].set_ylabel("elasticity in 1986, 95% interval")
plt.show()
