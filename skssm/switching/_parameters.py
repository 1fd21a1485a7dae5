"""The parameters of a switching model: their shapes, units and stationary laws."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skssm._utils.linalg import symmetric
from skssm.switching._kernel import solve_lyapunov

MODELS = ("observations", "dynamics", "var")

# Dynamics with no stationary law start from that of this spectral radius.
WIDEST_RADIUS = 1 - 1e-6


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


def side_by_side(ar_coefs: NDArray) -> NDArray:
    """Turn lags of shape (M, p, r, r) into [A_1 ... A_p], of shape (M, r, p r)."""
    n_regimes, order, dim, _ = ar_coefs.shape
    return ar_coefs.transpose(0, 2, 1, 3).reshape(n_regimes, dim, order * dim)


def by_lag(coefs: NDArray) -> NDArray:
    """The inverse of `side_by_side`."""
    n_regimes, dim, width = coefs.shape
    return coefs.reshape(n_regimes, dim, width // dim, dim).transpose(0, 2, 1, 3)


def companion(ar_coefs: NDArray) -> NDArray:
    """The matrices that step the stacked lags; zero for a model without lags."""
    n_regimes, order, dim, _ = ar_coefs.shape
    width = max(order, 1) * dim
    matrices = np.empty((n_regimes, width, width))
    matrices[:] = np.eye(width, k=-dim)
    matrices[:, :dim, : order * dim] = side_by_side(ar_coefs)
    return matrices


def spectral_radius(ar_coefs: NDArray) -> NDArray:
    """Each regime's largest root. The regime is stationary if it is below 1."""
    return _spectral_radius(ar_coefs.tobytes(), ar_coefs.shape).copy()


@lru_cache(maxsize=4)  # an M-step asks a dozen times about two or three sets of lags
def _spectral_radius(entries: bytes, shape: tuple[int, ...]) -> NDArray:
    roots = np.linalg.eigvals(companion(np.frombuffer(entries).reshape(shape)))
    return np.abs(roots).max(axis=1)


def stabilised(ar_coefs: NDArray, bound: float) -> NDArray:
    """Shrink all of a regime's roots alike, until none exceeds `bound`."""
    bound *= 1 - 1e-10  # so that rounding leaves them inside
    radii = spectral_radius(ar_coefs)
    if radii.max() <= bound:
        return ar_coefs
    ratio = bound / np.maximum(radii, bound)
    powers = ratio[:, None] ** np.arange(1, ar_coefs.shape[1] + 1)
    return ar_coefs * powers[:, :, None, None]


def lyapunov(transitions: NDArray, noises: NDArray) -> NDArray:
    """Solve V = F V F' + W for stable F, where W is `noises` padded with zeros."""
    dim = noises.shape[1]
    sums = np.zeros(transitions.shape)
    sums[:, :dim, :dim] = noises
    solve_lyapunov(transitions.copy(), sums)
    return symmetric(sums)


def stationary_covariances(ar_coefs: NDArray, noises: NDArray) -> NDArray:
    """Each regime's stationary covariance of the state; wide where there is none."""
    dim = noises.shape[1]
    transitions = companion(stabilised(ar_coefs, WIDEST_RADIUS))
    return lyapunov(transitions, noises)[:, :dim, :dim]


def is_irreducible(transmat: NDArray) -> bool:
    """Whether every regime can be reached from every other."""
    return bool(
        transmat.all()
        or connected_components(transmat > 0, connection="strong")[0] == 1
    )


def start_distribution(transmat: NDArray) -> NDArray:
    """The stationary distribution if the chain is irreducible, else the uniform one.

    A stationary start would never visit a regime that cannot be entered again, such
    as the one before a change point.
    """
    size = len(transmat)
    if not is_irreducible(transmat):
        return np.full(size, 1 / size)
    # State reduction (Grassmann, Taksar and Heyman) never subtracts, so it stays
    # accurate when switches are very rare.
    reduced, weights = transmat.copy(), np.ones(size)
    for last in range(size - 1, 0, -1):
        reduced[:last, last] /= reduced[last, :last].sum()
        reduced[:last, :last] += reduced[:last, last, None] * reduced[last, :last]
    for j in range(1, size):
        weights[j] = weights[:j] @ reduced[:j, j]
    return weights / weights.sum()
