"""First guesses of a hidden state, as combinations of the channels."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, inverse_root, principal_axes, symmetric
from skssm.switching._fit.starts.features import Features
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.var import window_moments

# Canonical correlations among more variables are slow, and mostly chance.
_MAX_COMPONENTS = 24
_ROWS_PER_VARIABLE = 5
_MIN_DEVIATION = 3e-3  # in typical steps; less is the rounding of dependent channels
_RIDGE = 1e-8  # of the mean variance; for channels of deficient rank


def leading_components(values: NDArray, lags: int, least: int) -> NDArray:
    """Orthonormal axes, few enough for the rows to tell how their lags correlate."""
    count = min(_MAX_COMPONENTS, len(values) // (_ROWS_PER_VARIABLE * (lags + 1)))
    covariance = np.atleast_2d(np.cov(values.T, bias=True))
    axes, deviations = principal_axes(covariance, max(count, least))
    return axes[:, : max((deviations > _MIN_DEVIATION).sum(), least)]


def past_and_present(
    values: NDArray, weights: NDArray, lags: int, n_present: int = 1
) -> tuple[NDArray, NDArray]:
    """Each regime's covariance of `n_present` rows, and what earlier ones explain."""
    ones = np.ones((len(values), 1))
    moments = window_moments(values, ones, weights, lags + n_present - 1)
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


class Subspaces:
    """Guesses of the observation equation, from `values` with weights in each regime.

    Each comes with the mean products of the state and its lags in each regime.
    """

    def __init__(
        self, features: Features, values: NDArray, weights: NDArray, guess: Parameters
    ) -> None:
        self._features, self._values = features, values
        self._weights, self._guess, self._sizes = weights, guess, guess.sizes
        # Beside each row go as many of the next as it takes to fill the state.
        self._n_present = -(-guess.sizes.state_dim // guess.sizes.n_channels)
        present = np.arange(len(values))[:, None] + np.arange(self._n_present)
        rows = values.take(present, axis=0, mode="clip")
        self._centred = [(rows - x).reshape(len(rows), -1) for x in guess.intercepts]
        parts = zip(self._centred, (weights / weights.sum(axis=0)).T, strict=True)
        self._scatters = np.array([(part.T * share) @ part for part, share in parts])

    def _pooled(self, matrices: NDArray) -> NDArray:
        return np.average(matrices, axis=0, weights=self._weights.sum(axis=0))

    def _by_loadings(self, matrices: NDArray) -> NDArray:
        """The regimes' matrices, or one for all if they share their loadings."""
        is_shared = "loadings" in self._features.constraints.shared
        return self._pooled(matrices)[None] if is_shared else matrices

    def principal(self) -> tuple[Parameters, NDArray]:
        """Take each regime's principal components as its state."""
        scatters, sizes = self._scatters, self._sizes
        sources = self._by_loadings(scatters)
        axes = np.array([principal_axes(x, sizes.state_dim)[0] for x in sources])
        variances = diagonals(self._pooled(scatters))
        explained = self._pooled(np.vecdot(axes @ (axes.mT @ scatters @ axes), axes))
        # EM leaves a tiny noise variance only slowly; the unit is a typical step.
        noise = np.maximum(variances - explained, variances.clip(0, 1) / 10)
        noise = np.diag(noise[: sizes.n_channels])
        return self._completed(axes, noise, axes, sizes.order)

    def canonical(self) -> tuple[Parameters, NDArray]:
        """Take as the state what the past predicts best; loud noise is no trap."""
        sizes, values, n_present = self._sizes, self._values, self._n_present
        dim, channels = sizes.state_dim, slice(sizes.n_channels)
        lags = 2 * sizes.order * n_present
        basis = leading_components(values, lags, sizes.n_processes * dim)
        moments = past_and_present(values @ basis, self._weights, lags, n_present)
        squares, readers = canonical_correlations(*map(self._by_loadings, moments))
        readers = np.kron(np.eye(n_present), basis) @ readers[:, :, :dim]
        sources = self._by_loadings(self._scatters) + 1e-12 * np.eye(readers.shape[1])
        readers = readers @ inverse_root(readers.mT @ sources @ readers)[0].mT
        # A variate's correlation tells how much of it is signal, and how much noise.
        axes = sources @ readers * squares[:, None, :dim].clip(0.04, 0.98) ** 0.25
        noise = self._pooled(self._scatters - axes @ axes.mT)[channels, channels]
        if len(noise) * _ROWS_PER_VARIABLE > len(values):
            noise = np.diag(noise.diagonal())
        norms = np.linalg.norm(axes, axis=1, keepdims=True)
        return self._completed(axes / norms, noise, readers * norms, 2 * sizes.order)

    def _completed(
        self, axes: NDArray, noise: NDArray, readers: NDArray, lags: int
    ) -> tuple[Parameters, NDArray]:
        """The guess and its sums, for the states that `readers` take from the rows."""
        rows, constraints = self._features.rows, self._features.constraints
        loadings, identity = axes[:, : len(noise)], np.eye(axes.shape[2])
        fixed = constraints.fixed.loadings[: len(loadings)]
        if not np.isnan(fixed).all():  # change the basis just enough to meet them
            seen = ~np.isnan(fixed).mT[..., None] * loadings[:, None]  # for each column
            misfit = np.nan_to_num(fixed - loadings).mT[..., None]
            # The damping keeps a loading near zero from blowing its state up.
            gram = seen.mT @ seen + 1e-3 * identity
            change = identity + np.linalg.solve(gram, seen.mT @ misfit)[..., 0].mT
            loadings = loadings @ change
            readers = readers @ np.linalg.pinv(change, 1e-2).mT
        # Noise is common to the regimes, so an outlier that starts there takes none.
        excess = np.nan_to_num(rows.values - self._features.values, copy=False)
        excess[np.abs(excess) < 3] = 0
        noise = symmetric(noise) + excess.T @ excess / len(excess)
        lags, ones, moments = min(lags, rows.positions.max()), rows.inputs[:, -1:], []
        weights = self._weights * (rows.positions >= lags)[:, None] + 1e-9
        for j, part in enumerate(self._centred):
            states, shares = part @ readers[j % len(readers)], weights[:, [j]]
            moments.append(window_moments(states, ones, shares / shares.sum(), lags)[0])
        loadings = constraints.overlay("loadings", loadings)
        guess = replace(self._guess, loadings=loadings, noise_covariance=noise)
        return guess, np.array(moments)[:, 1:, 1:]
