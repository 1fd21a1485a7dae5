"""Labels and tables for a fitted model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm._utils.warn import warn
from skssm.switching._input.series import Series
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import regime_moments
from skssm.switching._model.stationary import spectral_radius
from skssm.switching._model.transitions import expected_durations

# Scales on which an estimate's error hardly depends on its value, with their inverses.
Scale = tuple[Callable[[NDArray], NDArray], Callable[[NDArray], NDArray]]
_LOG: Scale = np.log, np.exp
_FISHER: Scale = lambda r: np.arctanh(r.clip(-1 + 1e-15, 1 - 1e-15)), np.tanh
_ARCSINE: Scale = (
    lambda p: np.arcsin(np.sqrt(p.clip(0, 1))),
    lambda angle: np.sin(angle.clip(0, np.pi / 2)) ** 2,
)
_OF_STAYS: Scale = lambda d: _ARCSINE[0](1 / d), lambda a: 1 / _ARCSINE[1](a)
_PAIR = ("channel", "other")


class Quantity(NamedTuple):
    """What tables and intervals must know of an array with an entry for each regime."""

    axes: tuple[str, ...]  # after the regime
    limits: tuple[float, float] = (-np.inf, np.inf)
    scale: Scale | None = None  # a covariance's serves only its diagonal
    needs_rows: bool = True  # whether it means nothing in a regime with too few rows


QUANTITIES = {
    "transmat": Quantity(("next_regime",), (0, 1), _ARCSINE, needs_rows=False),
    "expected_durations": Quantity((), (1, np.inf), _OF_STAYS, needs_rows=False),
    "stationary_proba": Quantity((), (0, 1), _ARCSINE, needs_rows=False),
    "transition_coefs": Quantity(("next_regime", "term"), needs_rows=False),
    "df": Quantity((), (0, np.inf), _LOG, needs_rows=False),
    "spectral_radius": Quantity((), (0, np.inf)),
    "mean": Quantity(("channel",)),
    "covariance": Quantity(_PAIR, scale=_LOG),
    "correlation": Quantity(_PAIR, (-1, 1), _FISHER),
    "partial_correlation": Quantity(_PAIR, (-1, 1), _FISHER),
    "autocorrelation": Quantity(("lag", "channel"), (-1, 1)),
    "intercepts": Quantity(("channel",)),
    "rates": Quantity(("channel",), (0, np.inf)),
    "ar_coefs": Quantity(("lag", "channel", "source")),
    "state_covariances": Quantity(_PAIR, scale=_LOG),
    "exog_coefs": Quantity(("channel", "input")),
    "responses": Quantity(("step", "channel", "source")),
    "orthogonalized": Quantity(("step", "channel", "source")),
    "power": Quantity(("frequency", "channel"), (0, np.inf), _LOG),
    "coherence": Quantity(("frequency", *_PAIR), (0, 1), _ARCSINE),
}


def labelled(
    quantity: str, shape: tuple[int, ...], channels: list[str], **labels: Any
) -> pd.MultiIndex:
    """An index with a row for each entry of a quantity, in the order of `ravel`.

    `labels` has those of further axes, such as "frequency". The rest are numbered.
    """
    names = ("regime", *QUANTITIES[quantity].axes)
    labels |= dict.fromkeys((*_PAIR, "source"), channels)
    if quantity == "ar_coefs":
        labels["lag"] = 1 + np.arange(shape[1])
    levels = map(labels.get, names, map(np.arange, shape))
    return pd.MultiIndex.from_product(list(levels), names=names)


def by_channel(
    quantity: str, array: NDArray, channels: list[str], **labels: Any
) -> pd.DataFrame:
    """A quantity with a column for each channel of its last axis."""
    index = labelled(quantity, array.shape, channels, **labels)
    rows = index[:: array.shape[-1]].droplevel(-1)
    return pd.DataFrame(array.reshape(len(rows), -1), rows, channels)


def by_row(
    arrays: dict[str, NDArray], index: pd.Index, channels: list[str]
) -> pd.DataFrame:
    """Quantities side by side, each with a column for each channel."""
    labels = [(quantity, channel) for quantity in arrays for channel in channels]
    columns = ordered_index(labels, ["quantity", "channel"])
    return pd.DataFrame(np.hstack([*arrays.values()]), index, columns)


def ordered_index(labels: Sequence[Sequence], names: list[str]) -> pd.MultiIndex:
    """An index whose levels keep their order of appearance, so lookups do not warn."""
    columns = (pd.Index(x, dtype=object) for x in zip(*labels, strict=True))
    codes, levels = zip(*(column.factorize() for column in columns), strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def visits_table(path: NDArray, series: Series, n_regimes: int) -> pd.DataFrame:
    """Count the rows and the stays of each regime, in each sequence of a path."""
    sequences = series.sequences.repeat(np.diff(series.rows.bounds))
    lengths, groups = np.bincount(sequences), sequences * n_regimes + path
    is_entry = (np.diff(groups, prepend=-1) != 0) | (series.rows.positions == 0)
    rows, stays = (
        np.bincount(counted, minlength=len(lengths) * n_regimes)
        for counted in (groups, groups[is_entry])
    )
    columns = {
        "occupancy": rows / lengths.repeat(n_regimes),
        "n_stays": stays,
        "mean_stay": rows / np.where(stays, stays, np.nan),
    }
    names = ["sequence", "regime"]
    index = pd.MultiIndex.from_product([series.labels, range(n_regimes)], names=names)
    return pd.DataFrame(columns, index).sort_index()


def summary_table(
    parameters: Parameters,
    exog: NDArray,
    occupancy: NDArray,
    channels: list[str],
    starts: dict[str, NDArray],
) -> pd.DataFrame:
    """`starts` has figures for each start of the fit, which all regimes repeat."""
    moments = regime_moments(parameters, 1, exog)
    overall = {
        "occupancy": occupancy,
        "expected duration": expected_durations(parameters.transmat),
        "stay probability": diagonals(parameters.transmat),
        "spectral radius": spectral_radius(parameters.ar_coefs),
    }
    each_channel = {
        "mean": moments["mean"],
        "standard deviation": np.sqrt(diagonals(moments["covariance"])),
        "autocorrelation": moments["autocorrelation"][:, 1],
    }
    labels = [(name, "") for name in overall]
    labels += [(name, channel) for name in each_channel for channel in channels]
    labels += [(name, str(k)) for name, x in starts.items() for k in range(len(x))]
    blocks = [*overall.values(), *(array.T for array in each_channel.values())]
    blocks += [np.outer(x, np.ones(len(occupancy))) for x in starts.values()]
    return pd.DataFrame(
        np.vstack(blocks),
        ordered_index(labels, ["quantity", "channel"]),
        pd.RangeIndex(len(occupancy), name="regime"),
    )


def warn_of_gaps(
    by_regime: NDArray, partial: NDArray | None = None, channels: Sequence[str] = ()
) -> None:
    """Explain the NaN in a result (M, N), and in the partial correlations."""
    unstable = np.isnan(by_regime[:, 0])
    if unstable.any():
        warn(
            f"Regimes {np.flatnonzero(unstable).tolist()} are not stationary, so their "
            "moments are NaN. Difference the series, or fit with "
            "max_spectral_radius=0.999."
        )
    if partial is None:
        return
    others = np.eye(len(channels), dtype=bool) | np.isnan(partial[~unstable])
    undefined = others.all(axis=2).any(axis=0) & (len(channels) > 1)
    if undefined.any():
        warn(
            f"Channels {np.compress(undefined, channels).tolist()} are linear "
            "combinations of the others, as after average referencing, so their "
            "partial correlations are undefined. Drop one."
        )
