"""
Connectivity in each regime, with intervals
===========================================

Imaging studies report how channels move together in each regime. The same steps serve
any multichannel series: here six quarterly US series, driven by a hidden state whose
dynamics switch.
"""

import matplotlib.pyplot as plt
import numpy as np

from skssm import SwitchingStateSpace
from skssm.datasets import load_macrodata
from skssm.switching import ConnectivityDisplay, ImpulseResponseDisplay, SpectrumDisplay

levels = load_macrodata(as_frame=True).data
X = 400 * np.log(levels[["realgdp", "realcons", "realinv", "realdpi"]]).diff()
X.columns = ["output", "consumption", "investment", "income"]
X["unemployment"] = levels["unemp"].diff()
X["interest rate"] = levels["tbilrate"].diff()
X = X.iloc[1:]

# %%
# Choose the size of the state
# ----------------------------
# The channels are correlated only through the state, so its size shapes every result
# below. We let BIC choose it.

settings = {"model": "dynamics", "noise_type": "diag", "random_state": 0}
models = [SwitchingStateSpace(state_dim=size, **settings).fit(X) for size in (2, 3, 4)]
print({model.state_dim: round(model.bic(X)) for model in models})
model = min(models, key=lambda model: model.bic(X))
ConnectivityDisplay.from_estimator(model)

# %%
# Which correlations differ between the regimes?
# ----------------------------------------------
# The bootstrap refits simulated copies of the series, and matches their regimes.

bootstrap = model.bootstrap(X, 50)
differences = bootstrap.relative_to(0).summary("correlation")
print(differences.xs("output", level="channel").round(2))

# %%
# Cycles and responses
# --------------------
# The same replicates give 90% bands for the spectra, here in cycles a year, and for the
# responses to a surprise of one standard deviation.

shown = {"bootstrap": bootstrap, "channels": ["output", "unemployment"]}
SpectrumDisplay.from_estimator(model, sampling_rate=4, **shown)
ImpulseResponseDisplay.from_estimator(model, steps=8, **shown)

# %%
# Fill a gap
# ----------
# Hide five years of investment, and restore them from the other channels.

gappy = X.copy()
gappy.loc["1990":"1994", "investment"] = np.nan
filled = model.fit(gappy).impute(gappy)

_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
ax.plot(X.loc["1987":"1997", "investment"], color="black", label="observed")
ax.plot(filled.loc["1990":"1994", "investment"], "--", color="#D55E00", label="imputed")
ax.set_ylabel("investment growth, % a year")
ax.legend()
plt.show()
