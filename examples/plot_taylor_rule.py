"""
A switching Taylor rule
=======================

Has the interest rate always answered to inflation in the same way? We regress the
Treasury bill rate on inflation, unemployment and its own lag, and let the coefficients
switch.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skssm import MarkovSwitchingRegressor
from skssm.datasets import load_macrodata
from skssm.switching import RegimeDisplay

macro = load_macrodata(as_frame=True).data
X = pd.DataFrame(
    {"inflation": 100 * np.log(macro["cpi"]).diff(4), "unemployment": macro["unemp"]}
).dropna()
y = macro["tbilrate"].loc[X.index].rename("interest rate (%)")

# %%
# Choose the model
# ----------------
# Every row is scored under every order, so the criteria compare fairly.

models = {
    (count, order): MarkovSwitchingRegressor(
        count, order=order, standard_errors="robust", random_state=0
    ).fit(X, y)
    for count in (1, 2)
    for order in (1, 2)
}
criteria = pd.Series({key: model.bic(X, y) for key, model in models.items()})
print(criteria.rename_axis(["regimes", "lags"]).unstack().round(1))
model = models[criteria.idxmin()]

# %%
# The table
# ---------
# Regime 0 has the smaller variance. The errors are those of the sandwich.

table = model.summary()
print(table.round(3).to_string())

# %%
# ``covariance_`` has the order of the table, and tests any contrast. Does the response
# to inflation differ between the regimes?

contrast = pd.Series(0.0, table.index)
contrast["coef", 1, "inflation"], contrast["coef", 0, "inflation"] = 1, -1
error = np.sqrt(contrast @ model.covariance_ @ contrast)
print(f"difference {contrast @ table['estimate']:.2f}, standard error {error:.2f}")

# %%
# The regimes, and a scenario
# ---------------------------
# A forecast needs the regressors to come. Here inflation returns to 2% and
# unemployment falls to 7% within three years.

scenario = pd.DataFrame(
    {"inflation": np.linspace(0, 2, 12), "unemployment": np.linspace(9.5, 7, 12)}
)
RegimeDisplay.from_estimator(model, X, y, steps=12, future=scenario)
plt.show()
