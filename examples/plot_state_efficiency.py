"""
Rank US states by efficiency
============================

How far is each state's output from the most that its capital and labour could give?
We choose the law of inefficiency on held-out states, test it, and rank the states.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, GroupKFold

from skssm import StochasticFrontierRegressor
from skssm.datasets import load_produc
from skssm.frontier import EfficiencyDisplay, log_likelihood_scorer

states, output = load_produc(return_X_y=True, as_frame=True)
X = states[["state", "year", "unemp"]].join(np.log(states[["pc", "pcap", "emp"]]))
y = np.log(output)

# %%
# Choose the model
# ----------------
# The estimator reads the states from a column of ``X``; ``groups`` only tells the
# splitter to keep each state whole. R² cannot tell these models apart, so we score
# the likelihood.

search = GridSearchCV(
    StochasticFrontierRegressor(entity_column="state", time_column="year"),
    {"distribution": ["half_normal", "exponential"], "time_decay": [False, True]},
    scoring=log_likelihood_scorer,
    cv=GroupKFold(4),
).fit(X, y, groups=X["state"])
scores = search.cv_results_["mean_test_score"]
print(pd.DataFrame(search.cv_results_["params"]).assign(score=scores.round(3)))

model = search.best_estimator_
print(model.summary().round(3))
print(model.inefficiency_test())

# %%
# Rank the states
# ---------------
# Whatever lasts and is not among the inputs counts as inefficiency here. Oil and coal,
# which we left out, help to put Wyoming first. The intervals are wide, and the test
# above finds no inefficiency, because both allow for noise that carries over from year
# to year. Here it lasts so long that it could explain the whole ranking.

EfficiencyDisplay.from_estimator(model, X, y)
plt.show()
