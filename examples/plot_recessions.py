"""
Dating recessions
=================

Can the growth of output alone tell when the US economy was in recession? We fit
switching autoregressions, and compare their regimes with the dates of the National
Bureau of Economic Research (NBER).
"""

import matplotlib.pyplot as plt
import numpy as np

from skssm import MarkovSwitchingRegressor
from skssm.datasets import load_macrodata
from skssm.switching import RegimeDisplay, ResidualDisplay

output = load_macrodata(as_frame=True).data["realgdp"]
growth = (100 * np.log(output).diff()).dropna().rename("GDP growth (%)")

# A recession runs from the quarter after a peak to the trough.
dates = [
    ("1960Q2", "1961Q1"), ("1969Q4", "1970Q4"), ("1973Q4", "1975Q1"),
    ("1980Q1", "1980Q3"), ("1981Q3", "1982Q4"), ("1990Q3", "1991Q1"),
    ("2001Q1", "2001Q4"), ("2007Q4", "2009Q2"),
]  # fmt: skip
quarters = growth.index.to_period("Q")
official = np.any([(quarters > a) & (quarters <= b) for a, b in dates], axis=0)

# %%
# Say what should switch
# ----------------------
# A model finds the regimes that raise the likelihood most. If everything may switch,
# those are the turbulent years before 1984 and the calm ones after. To find recessions,
# share the lags and the variance.

models = {
    "everything switches": MarkovSwitchingRegressor(order=1, random_state=0),
    "only the intercept": MarkovSwitchingRegressor(
        order=1, shared=("ar_coefs", "variance"), random_state=0
    ),
    "only the mean (Hamilton's form)": MarkovSwitchingRegressor(
        order=1, form="mean", shared=("ar_coefs", "variance"), random_state=0
    ),
}
for name, model in models.items():
    path = model.fit(None, growth).decode(None, growth)
    low = growth.groupby(path).mean().idxmin()
    print(f"{name}: {np.mean((path == low) == official):.0%} of quarters match")

model = models["only the intercept"]
print(model.summary().round(2).to_string())

# %%
# Compare the dates
# -----------------
# With a shared variance, regime 0 is the one with the lower mean. The black bars at the
# top of the lower panel are the official recessions.

display = RegimeDisplay.from_estimator(model, None, growth)
display.axes_[-1].bar(growth.index, 0.1 * official, 92, bottom=0.9, color="black")

# %%
# What was known at the time?
# ---------------------------
# Filtered probabilities use no later quarter. Here the parameters do not either.

early = model.fit(None, growth[:"2006"])
recession = early.filter(None, growth).to_frame()[0]
print(recession["2007-07":].round(2))

# %%
# What does the model miss?
# -------------------------
# The residuals shrink after 1984, as one variance serves all years.

ResidualDisplay.from_estimator(model.fit(None, growth), None, growth)
plt.show()
