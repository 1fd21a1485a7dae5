"""First guesses of a hidden state, as combinations of the channels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, inverse_root, principal_axes, symmetric
from skssm.switching._fit.constraints import Constraints
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.var import window_moments

# Canonical correlations among more variables are slow, and mostly chance.
_MAX_COMPONENTS = 24
_ROWS_PER_VARIABLE = 5
_MIN_DEVIATION = 3e-3  # in typical steps; less is the rounding of dependent channels
_RIDGE = 1e-8  # of the mean variance; for channels of deficient rank


class Subspace(NamedTuple):
    loadings: NDArray  # (M, N, r)
    noise: NDArray  # (N, N)
    states: list[NDArray]  # each regime's reading of every row


def _with_later_rows(values: NDArray, dim: int) -> NDArray:
    """Each row beside as many of the next as it takes to have `dim` columns."""
    count = -(-dim // values.shape[1])
    if count == 1:
        return values
    rows = np.minimum(
        np.arange(len(values))[:, None] + np.arange(count), len(values) - 1
    )
    return values[rows].reshape(len(values), -1)


def _scatters(centred: list[NDArray], weights: NDArray) -> NDArray:
    shares = weights / weights.sum(axis=0)
    return np.array(
        [(part.T * share) @ part for part, share in zip(centred, shares.T, strict=True)]
    )


def _pooled(matrices: NDArray, weights: NDArray) -> NDArray:
    return np.average(matrices, axis=0, weights=weights.sum(axis=0))


def principal_subspace(
    values: NDArray, weights: NDArray, guess: Parameters, constraints: Constraints
) -> Subspace:
    """Take each regime's principal components as its state."""
    dim, n_channels = guess.sizes.state_dim, values.shape[1]
    centred = [_with_later_rows(values - level, dim) for level in guess.intercepts]
    scatters = _scatters(centred, weights)
    is_shared = "loadings" in constraints.shared
    sources = [_pooled(scatters, weights)] if is_shared else scatters
    axes = np.array([principal_axes(scatter, dim)[0] for scatter in sources])
    variances = diagonals(_pooled(scatters, weights))
    explained = ((axes @ (axes.mT @ scatters @ axes)) * axes).sum(axis=2)
    # EM leaves a tiny noise variance only slowly; the unit is a typical step.
    noise = np.maximum(
        variances - _pooled(explained, weights), 0.1 * variances.clip(0, 1)
    )
    return _in_fixed_basis(
        axes[:, :n_channels], np.diag(noise[:n_channels]), axes, centred, constraints
    )


def leading_components(values: NDArray, lags: int, least: int) -> NDArray:
    """Orthonormal axes, few enough for the rows to tell how their lags correlate."""
    count = min(_MAX_COMPONENTS, len(values) // (_ROWS_PER_VARIABLE * (lags + 1)))
    centred = values - values.mean(axis=0)
    axes, deviations = principal_axes(
        centred.T @ centred / len(values), max(count, least)
    )
    return axes[:, : max((deviations > _MIN_DEVIATION).sum(), least)]


def past_and_present(
    values: NDArray, weights: NDArray, lags: int, n_present: int = 1
) -> tuple[NDArray, NDArray]:
    """Each regime's covariance of `n_present` rows, and what earlier ones explain."""
    moments = window_moments(
        values, np.ones((len(values), 1)), weights, lags + n_present - 1
    )
    moments /= moments[:, :1, :1] + 1e-300
    moments = moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]
    moments += (_RIDGE * diagonals(moments).mean() + 1e-12) * np.eye(moments.shape[1])
    past, now = slice(lags * values.shape[1]), slice(lags * values.shape[1], None)
    coefs = np.linalg.solve(moments[:, past, past], moments[:, past, now])
    return moments[:, now, now], symmetric(moments[:, now, past] @ coefs)


def canonical_correlations(
    covariances: NDArray, explained: NDArray
) -> tuple[NDArray, NDArray]:
    """The squared correlations, largest first, and the weights of their variates."""
    whiteners = inverse_root(covariances)[0]
    squares, axes = np.linalg.eigh(whiteners @ explained @ whiteners.mT)
    readers = whiteners.mT @ axes[..., ::-1]
    signs = np.where(np.sqrt(np.arange(1, axes.shape[-1] + 1)) @ readers < 0, -1, 1)
    return squares[..., ::-1].clip(0, 1 - 1e-12), readers * signs[..., None, :]


def predictable_scores(values: NDArray, lags: int, count: int) -> NDArray:
    """The combinations of the channels that their past predicts best."""
    reduced = (values - values.mean(axis=0)) @ leading_components(values, lags, 1)
    moments = past_and_present(reduced, np.ones((len(values), 1)), lags)
    return reduced @ canonical_correlations(*moments)[1][0, :, :count]


def canonical_subspace(
    values: NDArray, weights: NDArray, guess: Parameters, constraints: Constraints
) -> Subspace:
    """Take as the state what the past predicts best; loud noise does not mislead."""
    sizes = guess.sizes
    dim, n_channels = sizes.state_dim, sizes.n_channels
    n_present = -(-dim // n_channels)
    lags = 2 * sizes.order * n_present
    basis = leading_components(values, lags, sizes.n_processes * dim)
    covariances, explained = past_and_present(values @ basis, weights, lags, n_present)
    if "loadings" in constraints.shared:
        covariances, explained = (
            _pooled(x, weights)[None] for x in (covariances, explained)
        )
    squares, readers = canonical_correlations(covariances, explained)
    basis, readers = np.kron(np.eye(n_present), basis), readers[:, :, :dim]
    centred = [_with_later_rows(values - level, dim) for level in guess.intercepts]
    scatters = _scatters(centred, weights)
    readers = basis @ readers
    sources = _pooled(scatters, weights) if len(readers) == 1 else scatters
    sources = sources + 1e-12 * np.eye(len(basis))
    readers = readers @ inverse_root(readers.mT @ sources @ readers)[0].mT
    # A variate is part signal and part noise, in a ratio that its correlation tells.
    axes = sources @ readers * squares[:, None, :dim].clip(0.04, 0.98) ** 0.25
    loadings = axes[:, :n_channels]
    noise = _pooled(
        scatters[:, :n_channels, :n_channels] - loadings @ loadings.mT, weights
    )
    if len(noise) * _ROWS_PER_VARIABLE > len(values):
        noise = np.diag(noise.diagonal())
    norms = np.linalg.norm(axes, axis=1, keepdims=True)
    return _in_fixed_basis(
        loadings / norms, symmetric(noise), readers * norms, centred, constraints
    )


def _in_fixed_basis(
    loadings: NDArray,
    noise: NDArray,
    readers: NDArray,
    centred: list[NDArray],
    constraints: Constraints,
) -> Subspace:
    """Change the state's basis as little as it takes to meet the fixed loadings."""
    n_regimes, dim = len(centred), loadings.shape[2]
    if not constraints.free["loadings"].all():
        is_fixed = ~constraints.free["loadings"][: len(loadings)]
        fixed = np.nan_to_num(constraints.fixed.loadings[: len(loadings)])
        seen = is_fixed.mT[..., None] * loadings[:, None]  # for each column
        misfit = (fixed - loadings).mT[..., None]
        # The damping keeps a loading near zero from blowing its state up.
        gram = seen.mT @ seen + 1e-3 * np.eye(dim)
        change = np.eye(dim) + np.linalg.solve(gram, seen.mT @ misfit)[..., 0].mT
        loadings, readers = loadings @ change, readers @ np.linalg.pinv(change, 1e-2).mT
    readers = np.broadcast_to(readers, (n_regimes, *readers.shape[1:]))
    states = [part @ reader for part, reader in zip(centred, readers, strict=True)]
    return Subspace(constraints.overlay("loadings", loadings), noise, states)
