"""Channels of counts: what Poisson's law needs, and what a Gaussian cannot serve."""

import numpy as np
from numpy.typing import NDArray

from skssm.switching._input.series import Series
from skssm.switching._model.parameters import Sizes

# Poisson counts of mean 0.7 are zero half of the time. From about there down, Gaussian
# regimes follow single events: at a mean of 0.1 they mislabel three rows in ten.
_MAX_ZERO_SHARE = 0.5
_MAX_ZERO_SHARE_OF_FLAGS = 2 / 3  # flags that are on half of the time mark no events
# A channel with a larger mean is an amount, such as rainfall, or sales beside dummies.
_MAX_MEAN = 10


def are_counts(values: NDArray) -> NDArray:
    """Which entries are whole and not negative, or missing."""
    return ~((values < 0) | (values > np.floor(values)))


def check_counts(series: Series) -> None:
    values = series.rows.values
    if not (is_count := are_counts(values)).all():
        row, channel = np.argwhere(~is_count)[0]
        raise ValueError(
            "distribution='poisson' needs counts, which are whole and not negative, "
            f"but channel {series.channel_names[channel]!r} holds "
            f"{values[row, channel]:g} at row {series.row_label(row)}. Pass the counts "
            "before any scaling or smoothing, or use distribution='normal'."
        )


def refuse_sparse_counts(series: Series, sizes: Sizes) -> None:
    """Refuse to seek Gaussian regimes in small counts that are mostly zero."""
    values = series.rows.values
    if sizes.n_regimes == 1 or not (values == 0).any() or not are_counts(values).all():
        return
    n_seen = np.count_nonzero(values >= 0, axis=0)
    are_small = (np.nansum(values, axis=0) <= _MAX_MEAN * n_seen).all()
    zero_share = np.count_nonzero(values == 0) / n_seen.sum()
    limit = _MAX_ZERO_SHARE if (values > 1).any() else _MAX_ZERO_SHARE_OF_FLAGS
    if are_small and limit < zero_share < 1:
        raise ValueError(
            f"All channels of X are counts, and {zero_share:.0%} of them are zero. "
            "Gaussian regimes would flicker with single events. Use model='var', "
            "order=0 and distribution='poisson'. To fit X as it is, set "
            "outlier_ratio=None."
        )
