"""Labels and tables for a fitted model."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import spectral_radius, stationary_moments
from skssm.switching._model.transitions import expected_durations

_PAIR = ("channel", "other")
_AXES = {  # those after the regime
    "transmat": ("next_regime",),
    "expected_durations": (),
    "stationary_proba": (),
    "spectral_radius": (),
    "mean": ("channel",),
    "covariance": _PAIR,
    "correlation": _PAIR,
    "partial_correlation": _PAIR,
    "autocorrelation": ("lag", "channel"),
    "intercepts": ("channel",),
    "ar_coefs": ("lag", "channel", "source"),
    "state_covariances": _PAIR,
}


def labelled(
    quantity: str, shape: tuple[int, ...], channels: list[str]
) -> pd.MultiIndex:
    """An index with a row for each entry of a quantity, in the order of `ravel`."""
    names = ("regime", *_AXES[quantity])
    first_lag = int(quantity == "ar_coefs")
    levels = [
        channels
        if name in (*_PAIR, "source")
        else np.arange(size) + first_lag * (name == "lag")
        for name, size in zip(names, shape, strict=True)
    ]
    return pd.MultiIndex.from_product(levels, names=names)


def summary_table(
    parameters: Parameters, occupancy: NDArray, channels: list[str]
) -> pd.DataFrame:
    moments = stationary_moments(parameters, max_lag=1)
    overall = {
        "occupancy": occupancy,
        "expected duration": expected_durations(parameters.transmat),
        "stay probability": diagonals(parameters.transmat),
        "spectral radius": spectral_radius(parameters.ar_coefs),
    }
    by_channel = {
        "mean": moments["mean"],
        "standard deviation": np.sqrt(diagonals(moments["covariance"])),
        "autocorrelation": moments["autocorrelation"][:, 1],
    }
    labels = [(name, "") for name in overall]
    labels += [(name, channel) for name in by_channel for channel in channels]
    # Levels in order of appearance keep the index sorted, so lookups do not warn.
    codes, levels = zip(
        *(pd.Index(x).factorize() for x in zip(*labels, strict=True)), strict=True
    )
    return pd.DataFrame(
        np.vstack([*overall.values(), *(array.T for array in by_channel.values())]),
        pd.MultiIndex(levels, codes, names=["quantity", "channel"]),
        pd.RangeIndex(len(occupancy), name="regime"),
    )
