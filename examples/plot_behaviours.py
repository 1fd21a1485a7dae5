"""
Behaviours, not their phases
============================

A simulated wrist sensor records three exercises. Each is a rhythm of its own, and each
repetition ends in an impact. Maximum likelihood gives the impacts a regime. Told how
long an exercise lasts, the same model finds the exercises.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, confusion_matrix

from skssm import SwitchingStateSpace

rng = np.random.default_rng(0)
exercise = np.repeat([0, 1, 2, 1, 0, 2, 0, 1], rng.integers(200, 400, 8))
angle = np.cumsum(2 * np.pi / np.array([40, 25, 16])[exercise])
shift = np.array([0.0, 1.5, 3.0])[exercise]
X = np.column_stack([np.sin(angle), np.sin(angle + shift), np.cos(2 * angle)])
X += rng.normal(size=X.shape) * np.where(np.cos(angle) > 0.6, 0.3, 0.05)[:, None]

# %%
# Fit with and without a time scale
# ---------------------------------
# The adjusted Rand index is 1 if the regimes are the exercises, and 0 by chance.

labels = {"the exercises": exercise}
for duration in (None, 300):
    model = SwitchingStateSpace(3, model="var", order=2, duration=duration)
    found = model.set_params(random_state=0).fit(X).decode(X)
    agreement = adjusted_rand_score(exercise, found)
    # Regimes have no names, so each gets the colour of the exercise that it matches.
    _, names = linear_sum_assignment(-confusion_matrix(found, exercise))
    labels[f"duration={duration}: agreement {agreement:.2f}"] = names[found]
print(model.visits(X).round(2))

figure, (top, *strips) = plt.subplots(
    4, sharex=True, height_ratios=[4, 1, 1, 1], figsize=(8, 4.5), layout="constrained"
)
top.plot(X + np.array([0, 4, 8]), color="0.3", linewidth=0.5)
top.set(title="Three sensors", yticks=[])
for axes, (title, regimes) in zip(strips, labels.items(), strict=True):
    axes.imshow([regimes], aspect="auto", cmap="Set2", vmax=7, interpolation="none")
    axes.set(title=title, yticks=[])
strips[-1].set_xlabel("row")
plt.show()
