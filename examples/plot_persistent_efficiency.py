"""
Persistent and transient efficiency
===================================

A firm can fall short of the frontier year after year, or in one bad year, and it can
differ from other firms in ways that are no inefficiency at all. We simulate all three,
and see how much of the truth each panel model recovers.
"""

import matplotlib.pyplot as plt
import numpy as np

from skssm import StochasticFrontierRegressor
from skssm.datasets import make_frontier
from skssm.frontier import compare

X, y, truth = make_frontier(
    1600,
    2,
    n_periods=8,
    panel="four_component",
    sigma_v=0.08,
    sigma_u=0.25,
    sigma_w=0.1,
    sigma_h=0.4,
    return_truth=True,
    random_state=0,
)

# %%
# Three panel models
# ------------------
# The persistent model counts every lasting difference as inefficiency, and true random
# effects count none. Both nest in the model of four components, so we can test them.

models = {
    panel: StochasticFrontierRegressor(entity_column=0, time_column=1, panel=panel)
    for panel in ("persistent", "true_random", "four_component")
}
print(compare({panel: model.fit(X, y) for panel, model in models.items()}).round(3))
print(f"True mean efficiency: {np.exp(-truth.inefficiency).mean():.2f}")
for panel, model in models.items():
    print(f"{panel}: {model.efficiency(X, y).mean():.2f}")

# %%
# The two parts
# -------------
# A firm's persistent efficiency rests on all its rows, and a transient efficiency
# mostly on one. The overall efficiency is about their product.

shortfalls = {
    "persistent": truth.persistent,
    "transient": truth.transient,
    "overall": truth.inefficiency,
}
_, axes = plt.subplots(1, 3, figsize=(9, 3.3), sharey=True, layout="constrained")
for ax, (component, shortfall) in zip(axes, shortfalls.items(), strict=True):
    estimate = models["four_component"].efficiency(X, y, component=component)
    ax.plot(np.exp(-shortfall), estimate, ".", markersize=3, alpha=0.4)
    ax.axline((1, 1), slope=1, color="black", lw=0.8)
    ax.set(title=component, xlabel="true efficiency", xlim=(0.2, 1), ylim=(0.2, 1))
axes[0].set_ylabel("estimated efficiency")
plt.show()
