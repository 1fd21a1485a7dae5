"""One short job on real data for each of skssm's three families."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    TimeSeriesSplit,
    cross_val_score,
)

from skssm import ImageDenoiser, StochasticFrontierSelector, SwitchingStateSpace
from skssm.datasets import load_camera, load_macrodata, load_produc
from skssm.frontier import TranslogFrontier
from skssm.patches import estimate_sigma
from skssm.switching import RegimeDisplay


def find_regimes():
    print("1. Calm and turbulent regimes in US growth, inflation and interest rates\n")
    levels = load_macrodata(as_frame=True).data
    X = levels[["infl"]].set_axis(["inflation (%)"], axis=1)
    X["GDP growth (%)"] = 400 * np.log(levels["realgdp"]).diff()
    X["rate change (points)"] = levels["tbilrate"].diff()
    X = X.dropna()

    # "end_of_fit" lets the held-out years continue from the training rows.
    model = SwitchingStateSpace(model="var", initial_state="end_of_fit", random_state=0)
    search = GridSearchCV(
        model, {"n_components": [1, 2, 3]}, cv=TimeSeriesSplit(3, test_size=24)
    ).fit(X)
    for count, score in enumerate(search.cv_results_["mean_test_score"], start=1):
        print(f"{count} regime(s): held-out log-likelihood {score:.2f} per quarter")

    best = search.best_estimator_.set_params(initial_state="stationary")
    count = best.n_components
    regimes = pd.Series(best.predict(X), X.index.to_period("Q"))
    spells = regimes.groupby(regimes.diff().ne(0).cumsum())
    long = [s.index for _, s in spells if s.iloc[0] == count - 1 and len(s) >= 4]
    print(f"Chosen: {count}. The most turbulent one lasted a year or more in")
    print("  " + ", ".join(f"{spell[0]}-{spell[-1]}" for spell in long))
    return best, X


def denoise_photograph():
    print("\n2. A photograph with noise of standard deviation 25\n")
    clean = load_camera()[60:316, 130:386]
    noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    print(f"Estimated from the noisy image alone: {estimate_sigma(noisy):.1f}")
    (denoised,) = ImageDenoiser().fit_transform([noisy])  # or denoise_image(noisy)
    for name, image in ("before", noisy), ("after", denoised):
        error = np.sqrt(np.mean((image - clean) ** 2))
        print(f"RMS error {name} transform: {error:.1f} grey levels")


def select_frontier():
    print("\n3. A production frontier for US states\n")
    states, output = load_produc(return_X_y=True, as_frame=True)
    names = {"pc": "private", "pcap": "public", "emp": "labour"}
    X = states[["state", "year", *names]].rename(columns=names)
    selector = StochasticFrontierSelector(entity_column="state", time_column="year")
    model = TranslogFrontier(selector).fit(X, output)
    print(f"Averaged over {model.estimator_.n_models_} models:")
    print(model.summary().round(3).to_string())
    scores = cross_val_score(model, X, output, groups=X["state"], cv=GroupKFold(4))
    print(f"Cross-validated R2 on held-out states: {scores.mean():.3f}")


if __name__ == "__main__":
    regime_model, series = find_regimes()
    denoise_photograph()
    select_frontier()
    if find_spec("matplotlib"):
        path = Path("quickstart.png").resolve()
        RegimeDisplay.from_estimator(regime_model, series).figure_.savefig(path)
        print(f"\nThe regimes are drawn in {path}")
