"""
A translog study: monotonicity and productivity
===============================================

How does the output of US states respond to each input, and why did their productivity
change? We fit a translog frontier to data in levels, make it rise in every input, and
split each state's productivity growth into its sources.
"""

import matplotlib.pyplot as plt

from skssm import StochasticFrontierRegressor
from skssm.datasets import load_produc
from skssm.frontier import TranslogFrontier

states, y = load_produc(return_X_y=True, as_frame=True)
inputs = {"pc": "private", "pcap": "public", "emp": "labor"}
X = states[["state", "year", *inputs, "unemp"]].rename(columns=inputs)

# %%
# With and without monotonicity
# -----------------------------
# Unemployment is no input, but says how much of the inputs stood idle. It shifts the
# frontier, without a logarithm.

panel = StochasticFrontierRegressor(entity_column="state", time_column="year")
settings = {"passthrough": ["unemp"], "trend": True}
free = TranslogFrontier(panel, **settings).fit(X, y)
monotonic = TranslogFrontier(panel, monotonic=True, **settings).fit(X, y)
print(monotonic.summary().round(3).to_string())

# %%
# In the free fit, more capital often seems to give less output. The constrained one
# holds those elasticities at zero or above, and the others give way.

last = X[X["year"] == X["year"].max()]
_, axes = plt.subplots(1, 4, figsize=(10, 3), sharey=True, layout="constrained")
for label, model in {"free": free, "monotonic": monotonic}.items():
    table = model.elasticities(last)
    print(f"{label}: {table['breaks_monotonicity'].mean():.0%} with a wrong sign")
    for ax, name in zip(axes, [*inputs.values(), "returns_to_scale"], strict=True):
        ax.plot(last["labor"], table[name], ".", label=label)
        ax.axhline(int(name == "returns_to_scale"), color="black", lw=0.8)
        ax.set(title=name.replace("_", " "), xscale="log", xlabel="employment")
axes[0].set_ylabel("elasticity in 1986")
axes[0].legend()

# %%
# The sources of productivity growth
# ----------------------------------
# The frontier's shift includes the effect of unemployment, so it dips in recessions.
# Each state has one efficiency for all years here, so that part is zero.

changes = monotonic.productivity(X, y).groupby(X["year"]).mean()
growth = 100 * changes.fillna(0).cumsum()
growth.columns = growth.columns.str.removesuffix("_change")
_, ax = plt.subplots(figsize=(6.5, 3.5), layout="constrained")
growth.plot(style=["-", "-", "-", "k:"], ax=ax)
ax.set(ylabel="mean change since 1970, percent", xticks=growth.index[::4])
plt.show()
