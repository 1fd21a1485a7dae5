"""Checks that a model can be estimated from the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from skssm._utils.linalg import correlations
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints, fill_rows
from skssm.switching._input.parameters import check_parameters
from skssm.switching._input.series import Series
from skssm.switching._model.inference import infer
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows

_COLLINEAR = 1e-12  # a smaller share of a column is rounding error


def check_data(series: Series, constraints: Constraints) -> None:
    """Refuse data from which the model cannot be estimated, naming the cause."""
    check_channels(series)
    _check_noise(constraints)
    _check_length(series.rows, constraints.sizes, constraints.noise_type)
    if series.rows.known is not None:
        _check_known_path(series, constraints)


def without_redundant_inputs(
    series: Series, constraints: Constraints, warns: bool
) -> Constraints:
    """Fix at zero the inputs that the intercept and earlier ones determine."""
    rows, sizes, free = series.rows, constraints.sizes, constraints.free
    if not sizes.n_exog:
        return constraints
    n_skipped = sizes.order if sizes.kind.intercepts_depend_on_lags else 0
    inputs = rows.inputs[rows.scored(n_skipped)]
    root: Any = np.linalg.qr(inputs / np.abs(inputs).max(axis=0, initial=1e-300), "r")
    is_shared = np.r_[
        constraints.is_shared("exog_coefs"), constraints.is_shared("intercepts")[0]
    ]
    kept = [sizes.n_exog] if free["intercepts"].all() else []
    omitted: list[int] = []
    # A column with fixed coefficients is the user's to identify.
    for k in np.flatnonzero(free["exog_coefs"].all(axis=(0, 1))).tolist():
        # A shared coefficient cannot stand in for one that switches.
        others = root[:, [j for j in kept if is_shared[k] or not is_shared[j]]]
        rest = root[:, k] - others @ np.linalg.lstsq(others, root[:, k])[0]
        is_new = np.linalg.norm(rest) > _COLLINEAR * np.linalg.norm(root[:, k])
        (kept if is_new else omitted).append(k)
    if omitted and warns:
        names = series.columns.names([series.columns.exog[k] for k in omitted])
        warn(
            f"Columns {names} of X are constant or collinear with earlier ones, so "
            "their coefficients are set to zero. The model adds its own intercept."
        )
    coefs = constraints.fixed.exog_coefs.copy()
    coefs[:, :, omitted] = 0
    return replace(constraints, fixed=replace(constraints.fixed, exog_coefs=coefs))


def check_channels(series: Series) -> None:
    table = "X" if series.columns.channels else "the target"
    for name, channel in zip(series.channel_names, series.rows.values.T, strict=True):
        low, high = float(np.fmin.reduce(channel)), float(np.fmax.reduce(channel))
        if np.isnan(low):
            raise ValueError(
                f"Channel {name!r} of {table} is all NaN (missing). Drop that column."
            )
        if low != high and not 1e-120 < high - low < 1e120:
            raise ValueError(
                f"Channel {name!r} of {table} spans {high - low:.1e}, so its variance "
                "is beyond the range of floating point. Rescale it."
            )


def _check_noise(constraints: Constraints) -> None:
    """The state must move in every direction in which the noise is fixed at zero."""
    sizes, noise = constraints.sizes, constraints.fixed.noise_covariance
    is_fixed = ~np.isnan(noise.diagonal())
    block = correlations(np.nan_to_num(noise[np.ix_(is_fixed, is_fixed)]))
    n_silent = (np.linalg.eigvalsh(block) < _COLLINEAR).sum()
    if n_silent > sizes.state_dim:
        raise ValueError(
            f"fixed['noise_covariance'] is zero in {n_silent} directions, and a state "
            f"of dimension {sizes.state_dim} cannot make the rows' covariance positive "
            f"definite. Set state_dim to {n_silent} or more, or free the noise."
        )


def _check_known_path(series: Series, constraints: Constraints) -> None:
    """Filter the labels alone: they must be possible under the fixed zeros."""
    fixed, rows = constraints.fixed, series.rows
    transmat = fill_rows(fixed.transmat, np.ones(len(fixed.transmat)))
    startprob = constraints.startprob(transmat)
    if transmat.all() and startprob.all():
        return
    ones = np.ones((len(transmat), 1, 1))
    arrays = {"startprob": startprob, "transmat": transmat, "state_covariances": ones}
    if fixed.sizes.n_conditioned:
        arrays["ar_coefs"] = np.zeros((len(transmat), fixed.sizes.order, 1, 1))
    blank = Rows(np.zeros((len(rows), 1)), rows.bounds, rows.known)
    terms = infer(blank, check_parameters(VAR, arrays), None).chain.log_likelihoods
    impossible = ~np.isfinite(terms)
    if impossible.any():
        row = series.row_label(impossible.argmax())
        raise ValueError(
            f"The known regimes are impossible at row {row}, "
            "under the zeros in fixed['transmat'] or fixed['startprob']."
        )


def _check_length(rows: Rows, sizes: Sizes, noise_type: str) -> None:
    n_regimes, order, n_channels = sizes.n_regimes, sizes.order, sizes.n_channels
    model = sizes.kind.name
    longest = np.diff(rows.bounds).max()
    if longest <= max(order, 1) and (order or len(rows) == 1):
        raise ValueError(
            f"X is too short for order={order}: its longest sequence has {longest} "
            f"sample(s), and one of at least {max(order, 1) + 1} rows is needed."
        )
    n_scored = rows.scored(sizes.n_conditioned).sum()
    n_needed = 1 + n_channels * max(int(noise_type == "full"), sizes.n_conditioned)
    if n_scored < n_needed:
        other = "" if sizes.kind.has_hidden_state else " with a hidden state"
        raise ValueError(
            f"X has too few rows for its {n_channels} channels: model={model!r} with "
            f"order={order} and noise_type={noise_type!r} needs {n_needed} scored "
            f"rows, and has {n_scored}. Use fewer channels or lags, or "
            f"noise_type='diag'{other}."
        )
    if n_scored < n_regimes:
        raise ValueError(
            f"X has {n_scored} scored rows, fewer than n_components={n_regimes}."
        )
