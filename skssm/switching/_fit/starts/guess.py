"""Starting points, from first guesses of the regimes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.m_step import fit_dynamics, fit_transmat
from skssm.switching._fit.starts.features import Features
from skssm.switching._fit.starts.numbering import count_pairs
from skssm.switching._fit.starts.subspace import Subspaces
from skssm.switching._model import stationary
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.statistics import Regression
from skssm.switching._model.var import lag_regression, window_moments

_SLOW_ROOT = 0.75
_SMOOTHING = 1e-3  # share of each row in every regime, so that none starts empty
_MAX_RADIUS = 0.995  # of guessed lags; nearer to 1, their variance is all but unknown


def label_transmat(labels: NDArray, constraints: Constraints) -> NDArray:
    """The transition matrix that the labels suggest. A label of -1 is unknown."""
    count = constraints.sizes.n_regimes
    moves = count_pairs(labels[:-1] + 1, labels[1:] + 1, count + 1)[1:, 1:]
    return fit_transmat(moves + 1, constraints)


def label_weights(labels: NDArray, count: int) -> NDArray:
    """Each row's weight in each regime. A row labelled -1 has next to none."""
    weights = np.eye(count + 1, count) + _SMOOTHING * (labels >= 0).mean()
    return weights.take(labels, axis=0)


def fit_labels(features: Features, labels: NDArray) -> Iterator[Parameters]:
    """Yield rough fits to labelled rows. A hidden state is their principal part."""
    constraints, inputs = features.constraints, features.rows.inputs
    sizes = constraints.sizes
    weights = label_weights(labels, sizes.n_regimes) * features.usable[:, None]
    neutral = replace(features.neutral, transmat=label_transmat(labels, constraints))
    if not sizes.kind.has_hidden_state:
        values, diagonal = features.values, constraints.is_diagonal
        moments = window_moments(values, inputs, weights, sizes.order, diagonal)
        sums = lag_regression(moments, sizes.order, inputs.shape[1])
        yield constraints.tie(neutral, **fit_dynamics(neutral, sums, constraints))
        return
    for guess, residuals in _levels(features, weights, neutral):
        guess, moments = Subspaces(features, residuals, weights, guess).principal()
        yield _with_dynamics(guess, moments, constraints)[0]


def canonical_starts(features: Features, proba: NDArray) -> list[Parameters]:
    """Starts whose state is what the past predicts best, given these regimes.

    Noise in the state biases least squares toward one slow root plus white noise, which
    is a local maximum when the true roots are slow pairs. So other lags are tried too.
    """
    constraints, sizes = features.constraints, features.constraints.sizes
    weights = (proba + _SMOOTHING / sizes.n_regimes) * features.usable[:, None]
    if sizes.kind.has_process_per_regime:  # a switch among the lags hides the past
        shifts = range(-1, 2 * sizes.order + 1)
        weights = np.min([np.roll(weights, shift, axis=0) for shift in shifts], axis=0)
        weights += 1e-9
    levels = list(_levels(features, weights, features.neutral))
    guess, residuals = levels[-1 if sizes.kind.has_process_per_regime else 0]
    guess, moments = Subspaces(features, residuals, weights, guess).canonical()
    guess, sums = _with_dynamics(guess, moments, constraints)
    choices = [guess.ar_coefs]
    if constraints.free["ar_coefs"].any() and sizes.order > 1:
        choices.append(_repeated_roots(_autocorrelations(sums), sizes))
        if sizes.n_regimes == 1:  # runs are cheap
            choices.append(_instrumented(moments, sizes))
            choices.append(_repeated_roots([_SLOW_ROOT], sizes))
    return [_with_lags(guess, lags, sums, constraints) for lags in choices]


def _levels(
    features: Features, weights: NDArray, neutral: Parameters
) -> Iterator[tuple[Parameters, NDArray]]:
    """Yield one level for all, then each cluster's, which a slow state may fake.

    Each comes with the values less the effect of the exogenous columns.
    """
    rows, values, constraints = features.rows, features.values, features.constraints
    if neutral.sizes.n_exog:
        coefs = np.linalg.lstsq(rows.inputs, values)[0][:-1].T
        coefs = constraints.overlay("exog_coefs", coefs[None])
        values = values - rows.inputs[:, :-1] @ coefs.mean(axis=0).T
        neutral = replace(neutral, exog_coefs=coefs)
    totals, counts = weights.T @ values, weights.sum(axis=0)
    common = totals.sum(axis=0, keepdims=True) / counts.sum()
    common = constraints.overlay("intercepts", common)
    own = constraints.overlay("intercepts", totals / counts[:, None])
    has_own = not np.allclose(own, common) and "intercepts" not in constraints.shared
    # Regimes that start out equal stay so: the gradient cannot part them.
    can_differ = set(constraints.own_names) - {"intercepts", "exog_coefs"}
    if can_differ or not has_own:
        yield replace(neutral, intercepts=common), values
    if has_own:
        yield replace(neutral, intercepts=own), values


def _with_dynamics(
    guess: Parameters, moments: NDArray, constraints: Constraints
) -> tuple[Parameters, Regression]:
    """Regress a hidden state on its lags, by the mean products of longer windows."""
    sizes, guess = constraints.sizes, constraints.impose(guess)
    width = (sizes.order + 1) * sizes.state_dim
    moments = moments[:, -width:, -width:]
    if sizes.state_dim > sizes.n_channels:  # the states overlap: some have no error
        moments = moments + 0.01 * diagonals(moments)[:, None] * np.eye(width)
    sums = lag_regression(moments, sizes.order, 0)
    sums = sums._replace(weight=np.ones(sizes.n_regimes))
    return constraints.tie(guess, **fit_dynamics(guess, sums, constraints)), sums


def _autocorrelations(sums: Regression) -> NDArray:
    dim = sums.square.shape[1]
    slopes = np.linalg.solve(sums.square + 1e-12 * np.eye(dim), sums.cross[:, :, :dim])
    return diagonals(slopes).mean(axis=1).clip(0, 0.9)


def _repeated_roots(roots: Iterable[float], sizes: Sizes) -> NDArray:
    """Smooth lags, with one root for each regime."""
    lags = np.array([-np.poly([root] * sizes.order)[1:] for root in roots])
    return lags[:, :, None, None] * np.eye(sizes.state_dim)


def _instrumented(moments: NDArray, sizes: Sizes) -> NDArray:
    """Solve the Yule-Walker equations that leave out lag 0, which noise inflates."""
    dim, width = sizes.state_dim, (sizes.order + 1) * sizes.state_dim
    products = moments[:, -width:, :-width]  # with the older lags
    coefs = products[:, -dim:] @ np.linalg.pinv(products[:, :-dim], 1e-6)
    return stationary.by_lag(coefs)[:, ::-1]


def _with_lags(
    guess: Parameters, lags: NDArray, sums: Regression, constraints: Constraints
) -> Parameters:
    """Take these lags, with innovations that give the states their variance."""
    lags = constraints.overlay("ar_coefs", stationary.stabilized(lags, _MAX_RADIUS))
    noises = sums.scatter(stationary.side_by_side(lags))
    implied = stationary.stationary_covariances(lags, noises)
    ridge = 1e-12 * np.eye(lags.shape[2])
    excess = diagonals(np.linalg.solve(sums.square + ridge, implied)).mean(axis=1)
    noises /= (excess * stationary.is_stationary(lags)).clip(1)[:, None, None]
    return constraints.impose(replace(guess, ar_coefs=lags, state_covariances=noises))
