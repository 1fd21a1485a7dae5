"""The parameters of a switching model: their shapes and units."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MODELS = ("observations", "dynamics", "var")


class Sizes(NamedTuple):
    """Which model, and how large. In "var" the state is the row itself."""

    model: str
    n_regimes: int
    order: int
    state_dim: int
    n_channels: int

    @property
    def n_processes(self) -> int:
        return self.n_regimes if self.model == "observations" else 1

    @property
    def n_conditioned(self) -> int:
        """How many rows at the start of each sequence are not scored."""
        return self.order if self.model == "var" else 0

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The model's parameters, with the shapes in which users see them."""
        model, regimes, order, dim, channels = self
        shapes: dict[str, tuple[int, ...]] = {
            "startprob": (regimes,),
            "transmat": (regimes, regimes),
            "ar_coefs": (regimes, order, dim, dim),
            "state_covariances": (regimes, dim, dim),
            "intercepts": (regimes, channels),
            "initial_means": (regimes, dim),
            "initial_covariances": (regimes, dim, dim),
        }
        if model != "var":
            by_regime = (regimes,) if model == "observations" else ()
            shapes["loadings"] = (*by_regime, channels, dim)
            shapes["noise_covariance"] = (channels, channels)
        return shapes


PARAMETER_NAMES = tuple(Sizes("observations", 1, 1, 1, 1).shapes())


@dataclass(frozen=True)
class Parameters:
    """All the arrays of a model.

    `loadings` always has an axis of regimes. "var" has identity loadings and no
    observation noise, which are not among its `arrays`.
    """

    model: str
    startprob: NDArray
    transmat: NDArray
    ar_coefs: NDArray
    state_covariances: NDArray
    intercepts: NDArray
    initial_means: NDArray
    initial_covariances: NDArray
    loadings: NDArray
    noise_covariance: NDArray

    @classmethod
    def from_arrays(cls, model: str, arrays: dict[str, NDArray]) -> Self:
        """Build the record from arrays in the shapes that users see."""
        n_regimes, n_channels = arrays["intercepts"].shape
        if model == "var":
            identity = np.eye(n_channels)
            arrays = arrays | {"loadings": identity, "noise_covariance": 0 * identity}
        loadings = arrays["loadings"]
        loadings = np.broadcast_to(loadings, (n_regimes, *loadings.shape[-2:]))
        return cls(model, **(arrays | {"loadings": loadings}))

    def arrays(self) -> dict[str, NDArray]:
        """The inverse of `from_arrays`."""
        arrays = {name: getattr(self, name) for name in self.sizes.shapes()}
        if self.model == "dynamics":
            arrays["loadings"] = self.loadings[0]
        return arrays

    @property
    def sizes(self) -> Sizes:
        n_regimes, order, dim, _ = self.ar_coefs.shape
        return Sizes(self.model, n_regimes, order, dim, self.intercepts.shape[1])

    def permuted(self, order: NDArray) -> Self:
        """The same model, with the old regime ``order[j]`` as regime j."""
        moved = {
            name: array[order]
            for name, array in vars(self).items()
            if name not in ("model", "noise_covariance")
        }
        return replace(self, **(moved | {"transmat": moved["transmat"][:, order]}))

    def rescaled(self, centre: NDArray, scale: NDArray) -> Self:
        """The same model for the channels ``(y - centre) / scale``."""
        squares = np.outer(scale, scale)
        if self.model != "var":
            return replace(
                self,
                intercepts=(self.intercepts - centre) / scale,
                loadings=self.loadings / scale[:, None],
                noise_covariance=self.noise_covariance / squares,
            )
        # Without a shift, unknown (NaN) coefficients must not reach the intercepts.
        lagged = self.ar_coefs.sum(axis=1) @ centre if centre.any() else 0
        return replace(
            self,
            ar_coefs=self.ar_coefs * (scale / scale[:, None]),
            state_covariances=self.state_covariances / squares,
            intercepts=(self.intercepts - centre + lagged) / scale,
            initial_means=(self.initial_means - centre) / scale,
            initial_covariances=self.initial_covariances / squares,
        )
