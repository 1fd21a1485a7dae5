"""
Calm and turbulent spells of the US economy
===========================================

Did the economy become calmer in the 1980s, and was 2008 a return to the old ways? We
let held-out years choose the number of regimes, then date them and forecast.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from skssm import SwitchingStateSpace
from skssm.datasets import load_macrodata
from skssm.switching import RegimeDisplay

levels = load_macrodata(as_frame=True).data
X = pd.DataFrame(
    {
        "GDP growth": 400 * np.log(levels["realgdp"]).diff(),
        "inflation": levels["infl"],
        "rate change": levels["tbilrate"].diff(),
    }
).dropna()

# %%
# Choose the model
# ----------------
# The score is the log-likelihood per quarter, always on years later than the fit.
# "end_of_fit" lets those years continue from the training rows.

search = GridSearchCV(
    SwitchingStateSpace(model="var", initial_state="end_of_fit", random_state=0),
    {"n_components": [1, 2, 3]},
    cv=TimeSeriesSplit(3, test_size=24),
).fit(X)
print(pd.DataFrame(search.cv_results_)[["param_n_components", "mean_test_score"]])
model = search.best_estimator_.set_params(initial_state="stationary")
print(model.summary().round(2))

# %%
# Date the regimes, and forecast
# ------------------------------
# Regimes are numbered from calm to turbulent. These probabilities use the whole series.

RegimeDisplay.from_estimator(model, X, steps=16)
print(model.forecast(X, steps=4).to_frame(level=0.9).round(1).to_string())

# %%
# What could have been known at the time?
# ---------------------------------------
# A backtest needs parameters from the past, and the probabilities of
# ``filter``, which use no later row.

early = SwitchingStateSpace(model="var", random_state=0).fit(X.loc[:"2005"])
turbulent = early.filter(X).to_frame()[1]
print(turbulent.loc["2007":].round(2))
plt.show()
