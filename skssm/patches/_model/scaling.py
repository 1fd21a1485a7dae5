"""A scale mixture in the units of the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import column_means, floored, inverse_root
from skssm._utils.memory import chunks
from skssm.patches._model.mixture import (
    CHUNK_ROWS,
    Mixture,
    e_step,
    posterior_mean,
    resolves_noise_in_float32,
)

# Whitened covariances span the inverse of the floor, and float64 must resolve them.
_MIN_FLOOR = 1e-12
# Signal below this share of the noise is left by rounding.
_NEGLIGIBLE_SIGNAL = 1e-3


@dataclass(frozen=True)
class PatchScaling:
    """The origin and the noise, which together define the whitened coordinates."""

    location: NDArray  # (d,)
    noise_covariance: NDArray  # (d, d), positive definite

    @classmethod
    def from_rows(
        cls,
        rows: NDArray,
        noise: NDArray,
        floor: float,
        assume_centered: bool,
        earlier: "Model | None" = None,
        share: float = 1.0,
    ) -> Self:
        """Centre on ``rows`` (n, d), and lift ``noise`` to the relative ``floor``.

        They are this ``share`` of the data, and an ``earlier`` model knows the rest.
        """
        mean = column_means(rows)
        location, spread = earlier.moments if earlier else np.zeros((2, rows.shape[1]))
        location = (location + share * (mean - location)) * (not assume_centered)
        parts = (rows[chunk] - location for chunk in chunks(0, len(rows), CHUNK_ROWS))
        squares = sum(np.einsum("na,na->a", part, part) for part in parts)
        spread = spread + share * (squares / len(rows) - spread)
        given, floor = np.diag(noise), max(floor, _MIN_FLOOR)
        variances = np.where(given > 0, np.maximum(given, floor * spread), spread)
        known = variances > 0
        variances[~known] = variances[known].mean() if known.any() else 1.0
        units = np.outer(np.sqrt(variances), np.sqrt(variances))
        relative = noise / units
        return cls(location, noise + units * (floored(relative, floor) - relative))

    @cached_property
    def forward(self) -> NDArray:
        """The (d, d) matrix that whitens the noise, from the right."""
        return inverse_root(self.noise_covariance)[0].T

    @cached_property
    def backward(self) -> NDArray:
        """The inverse of `forward`."""
        return np.linalg.cholesky(self.noise_covariance).T

    @property
    def log_volume(self) -> float:
        """What whitening adds to a log-density."""
        return np.log(np.diag(self.backward)).sum()

    def whiten(self, rows: NDArray) -> NDArray:
        """Centre and whiten ``rows``; float32 stays so if it resolves the noise."""
        patches = np.empty(rows.shape)
        for chunk in chunks(0, len(rows), CHUNK_ROWS):
            patches[chunk] = (rows[chunk] - self.location) @ self.forward
        if rows.dtype == np.float32 and resolves_noise_in_float32(patches):
            return patches.astype(np.float32)
        return patches


@dataclass(frozen=True)
class Model:
    """A whitened mixture, with the scaling that ties it to the data."""

    scaling: PatchScaling
    mixture: Mixture

    @classmethod
    def from_covariances(
        cls, scaling: PatchScaling, weights: NDArray, scales: NDArray, signal: NDArray
    ) -> Self:
        """Whiten the ``signal``, (K, d, d); ``weights`` and ``scales`` are (K, J)."""
        # Decomposing a root keeps the small eigenvalues exact where whitening
        # stretches a direction without noise a thousandfold.
        variances = np.einsum("kaa->ka", signal + scaling.noise_covariance)
        units = np.sqrt(variances)[:, None]
        values, vectors = np.linalg.eigh(signal / units / units.mT)
        roots = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT * units
        _, spreads, bases = np.linalg.svd(roots @ scaling.forward)
        return cls(scaling, Mixture(weights, scales, spreads**2, bases))

    @property
    def covariances(self) -> NDArray:
        """The signal covariances in the units of the data, (K, d, d)."""
        roots = self.mixture.bases * np.sqrt(self.mixture.variances)[..., None]
        roots = roots @ self.scaling.backward
        return roots.mT @ roots

    @property
    def signal_covariance(self) -> NDArray:
        """The covariance of the signal over all components and scales, (d, d)."""
        loads = np.sum(self.mixture.weights * self.mixture.scales, axis=1)
        covariance = np.tensordot(loads, self.covariances, 1)
        # A constant feature must stay so, or its floor would follow rounding errors.
        noise = np.diag(self.scaling.noise_covariance)
        varied = np.diag(covariance) > _NEGLIGIBLE_SIGNAL * noise
        return covariance * varied * varied[:, None]

    @property
    def moments(self) -> tuple[NDArray, NDArray]:
        """Each feature's mean and variance, which is 0 if it has no signal."""
        signal = np.diag(self.signal_covariance)
        total = signal + np.diag(self.scaling.noise_covariance)
        return self.scaling.location, np.where(signal > 0, total, 0)

    def mixture_in(
        self, scaling: PatchScaling, stretch: NDArray | float = 1.0
    ) -> Mixture:
        """Return the mixture under another scaling, with its features stretched."""
        weights, scales = self.mixture.weights, self.mixture.scales
        covariances = self.covariances * np.outer(stretch, stretch)
        return Model.from_covariances(scaling, weights, scales, covariances).mixture

    def log_density(self, rows: NDArray) -> NDArray:
        """Return log p(y), (n,)."""
        _, log_density = e_step(self.mixture, self.scaling.whiten(rows))
        return log_density.astype(np.float64) - self.scaling.log_volume

    def scale_proba(self, rows: NDArray) -> NDArray:
        """Return p(k, j | y), (n, K, J)."""
        posterior, _ = e_step(self.mixture, self.scaling.whiten(rows))
        posterior = np.moveaxis(posterior, 2, 0).astype(np.float64, order="C")
        return posterior / posterior.sum(axis=(1, 2), keepdims=True)

    def component_proba(self, rows: NDArray) -> NDArray:
        """Return p(k | y), (n, K)."""
        return np.minimum(self.scale_proba(rows).sum(axis=2), 1)

    def denoise(self, rows: NDArray) -> NDArray:
        """Return E[x | y], (n, d), in the dtype of ``rows``."""
        patches = self.scaling.whiten(rows)
        posterior, _ = e_step(self.mixture, patches)
        estimates = posterior_mean(self.mixture, patches, posterior)
        return self._unwhiten(estimates).astype(rows.dtype)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Draw noisy rows, (size, d), and their components, (size,)."""
        weights, signal = self.mixture.weights, self.mixture.signal
        pairs = rng.choice(weights.size, size, p=weights.ravel() / weights.sum())
        components, scales = np.unravel_index(pairs, weights.shape)
        patches = rng.normal(scale=np.sqrt(1 + signal[components, scales]))
        for k, basis in enumerate(self.mixture.bases):
            patches[components == k] = patches[components == k] @ basis
        return self._unwhiten(patches), components

    def _unwhiten(self, patches: NDArray) -> NDArray:
        return patches @ self.scaling.backward + self.scaling.location
