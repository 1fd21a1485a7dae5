"""A scale mixture in the units of the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm.patches._density import (
    Mixture,
    e_step,
    posterior_mean,
    resolves_noise_in_float32,
)
from skssm.patches._em import chunks
from skssm.patches._whitening import Whitening, raise_eigenvalues

# Whitened covariances span the inverse of the floor, and float64 must resolve them.
_LEAST_FLOOR = 1e-12


@dataclass(frozen=True)
class Frame:
    """The origin and the noise, which together define the whitened coordinates."""

    location: NDArray  # (d,)
    noise_covariance: NDArray  # (d, d), positive definite

    @classmethod
    def from_rows(
        cls, rows: NDArray, noise: NDArray, floor: float, assume_centered: bool
    ) -> Self:
        """Centre on ``rows`` (n, d), and lift ``noise`` to the relative ``floor``."""
        location = np.zeros(rows.shape[1]) if assume_centered else _mean(rows)
        parts = (rows[chunk] - location for chunk in chunks(0, len(rows)))
        spread = sum(np.einsum("na,na->a", part, part) for part in parts) / len(rows)
        given, floor = np.diag(noise), max(floor, _LEAST_FLOOR)
        variances = np.where(given > 0, np.maximum(given, floor * spread), spread)
        known = variances > 0
        variances[~known] = variances[known].mean() if known.any() else 1.0
        return cls(location, raise_eigenvalues(noise, floor, variances))

    @cached_property
    def whitening(self) -> Whitening:
        """The map to coordinates with white noise."""
        return Whitening.from_covariance(self.noise_covariance)

    def moved_towards(self, rows: NDArray, share: float) -> "Frame":
        """Return the frame whose location gives this share to the mean of ``rows``."""
        location = self.location + share * (_mean(rows) - self.location)
        return Frame(location, self.noise_covariance)

    def whiten(self, rows: NDArray) -> NDArray:
        """Centre and whiten ``rows``; float32 stays so if it resolves the noise."""
        patches = np.empty(rows.shape)
        for chunk in chunks(0, len(rows)):
            patches[chunk] = (rows[chunk] - self.location) @ self.whitening.forward
        if rows.dtype == np.float32 and resolves_noise_in_float32(patches):
            return patches.astype(np.float32)
        return patches


def _mean(rows: NDArray) -> NDArray:
    """Return column means that are exact for constant columns."""
    constant = rows.min(axis=0) == rows.max(axis=0)
    return np.where(constant, rows[0], rows.mean(axis=0, dtype=np.float64))


@dataclass(frozen=True)
class Model:
    """A whitened mixture, with the frame that ties it to the data."""

    frame: Frame
    mixture: Mixture

    @classmethod
    def from_covariances(
        cls, frame: Frame, weights: NDArray, scales: NDArray, covariances: NDArray
    ) -> Self:
        """Whiten ``covariances`` (K, d, d); ``weights`` and ``scales`` are (K, J)."""
        # Decomposing a root keeps the small eigenvalues exact where whitening
        # stretches a direction without noise a thousandfold.
        units = np.sqrt(np.einsum("kaa->ka", covariances + frame.noise_covariance))[
            :, None
        ]
        values, vectors = np.linalg.eigh(covariances / units / units.mT)
        roots = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT * units
        _, spreads, bases = np.linalg.svd(roots @ frame.whitening.forward)
        return cls(frame, Mixture(weights, scales, spreads**2, bases))

    @property
    def covariances(self) -> NDArray:
        """The signal covariances in the units of the data, (K, d, d)."""
        roots = self.mixture.bases * np.sqrt(self.mixture.variances)[..., None]
        roots = roots @ self.frame.whitening.backward
        return roots.mT @ roots

    def mixture_in(self, frame: Frame) -> Mixture:
        """Return the mixture in the whitened coordinates of another frame."""
        weights, scales = self.mixture.weights, self.mixture.scales
        return Model.from_covariances(frame, weights, scales, self.covariances).mixture

    def log_density(self, rows: NDArray) -> NDArray:
        """Return log p(y), (n,)."""
        _, log_density = e_step(self.mixture, self.frame.whiten(rows))
        return log_density.astype(np.float64) - self.frame.whitening.log_volume

    def scale_proba(self, rows: NDArray) -> NDArray:
        """Return p(k, j | y), (n, K, J)."""
        posterior, _ = e_step(self.mixture, self.frame.whiten(rows))
        posterior = np.moveaxis(posterior, 2, 0).astype(np.float64, order="C")
        return posterior / posterior.sum(axis=(1, 2), keepdims=True)

    def component_proba(self, rows: NDArray) -> NDArray:
        """Return p(k | y), (n, K)."""
        return np.minimum(self.scale_proba(rows).sum(axis=2), 1)

    def denoise(self, rows: NDArray) -> NDArray:
        """Return E[x | y], (n, d), in the dtype of ``rows``."""
        patches = self.frame.whiten(rows)
        posterior, _ = e_step(self.mixture, patches)
        estimates, _ = posterior_mean(self.mixture, patches, posterior, skip=1e-15)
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
        return patches @ self.frame.whitening.backward + self.frame.location
