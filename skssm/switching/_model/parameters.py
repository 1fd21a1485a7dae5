"""The kind, the sizes and the parameters of a switching model."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model.stationary import stationary_means

# Both were chosen on 32 labelled recordings. A cooler chain follows the phases of a
# movement, and a hotter one cannot tell regimes apart that differ only a little.
_TEMPERATURE_FACTOR = 0.3
_MIN_OBSERVATIONS_PER_STAY = 8


@dataclass(frozen=True)
class ModelKind:
    """What sets one model apart from the others."""

    name: ClassVar[str]
    has_hidden_state: ClassVar[bool] = False
    has_process_per_regime: ClassVar[bool] = False
    noise_name: ClassVar[str]  # the covariance that `noise_type` describes
    # Whether moving the channels' zero changes the intercepts through the lags.
    intercepts_depend_on_lags: ClassVar[bool] = False
    # Whether a row's density depends on the regimes of its lags too.
    expands_chain: ClassVar[bool] = False
    # Whether the channels are Poisson counts, with the intercepts as their rates.
    has_counts: ClassVar[bool] = False
    # The typical stay, in rows, if the regimes are sought on that time scale.
    duration: float | None = None
    # Whether the filter drops the covariances between the regimes' processes. A row
    # then costs about the square of the number of regimes, not its fourth power.
    is_factored: bool = False

    def regime_means(self, parameters: Parameters) -> NDArray:
        """The channels' means if a regime lasted for ever, with zero inputs."""
        if self.intercepts_depend_on_lags:
            return stationary_means(parameters.ar_coefs, parameters.intercepts)
        return parameters.intercepts.copy()


@dataclass(frozen=True)
class Sizes:
    """Which model, and how large. Without a hidden state, the state is the row."""

    kind: ModelKind
    n_regimes: int
    order: int
    state_dim: int
    n_channels: int
    n_exog: int = 0
    n_covariates: int = 0
    student_t: bool = False

    @property
    def n_processes(self) -> int:
        return self.n_regimes if self.kind.has_process_per_regime else 1

    @property
    def n_blocks(self) -> int:
        """Into how many independent Gaussians the filter parts the hidden state."""
        return self.n_processes if self.kind.is_factored else 1

    @property
    def block_size(self) -> int:
        return self.n_processes // self.n_blocks * self.order * self.state_dim

    @property
    def temperature(self) -> float:
        """How many rows together count as one observation, in choosing the regimes.

        Within a stay, the evidence for a wrong regime wanders by about the square root
        of its length, while that for the right one grows with the length itself. It
        wanders further with more channels, unless those are independent counts.
        """
        duration = self.kind.duration or 0
        width = 1 if self.kind.has_counts else self.n_channels
        spread = _TEMPERATURE_FACTOR * duration**0.5 * width ** (2 / 3)
        return max(min(spread, duration / _MIN_OBSERVATIONS_PER_STAY), 1.0)

    @property
    def n_conditioned(self) -> int:
        """How many rows at the start of each sequence a fit does not score."""
        return 0 if self.kind.has_hidden_state else self.order

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The parameters that the model has, with the shapes that users see."""
        regimes, dim, channels = self.n_regimes, self.state_dim, self.n_channels
        shapes: dict[str, tuple[int, ...]] = {
            "startprob": (regimes,),
            "transmat": (regimes, regimes),
            "ar_coefs": (regimes, self.order, dim, dim),
            "state_covariances": (regimes, dim, dim),
            "intercepts": (regimes, channels),
            "initial_means": (regimes, dim),
            "initial_covariances": (regimes, dim, dim),
        }
        if self.kind.has_hidden_state:
            by_regime = (regimes,) if self.kind.has_process_per_regime else ()
            shapes["loadings"] = (*by_regime, channels, dim)
            shapes["noise_covariance"] = (channels, channels)
            if self.order > 1:
                shapes["initial_lag_covariances"] = (regimes, self.order - 1, dim, dim)
        if self.n_exog:
            shapes["exog_coefs"] = (regimes, channels, self.n_exog)
        if self.n_covariates:
            shapes["transition_slopes"] = (regimes, regimes, self.n_covariates)
        if self.student_t:
            shapes["df"] = ()
        return shapes


@dataclass(frozen=True)
class Parameters:
    """All the arrays of a model, including those that its kind leaves trivial.

    `loadings` always has an axis of regimes; without a hidden state it is the
    identity, and `noise_covariance` is zero. The move from regime i to j at row t has
    odds ``transmat[i, j] * exp(transition_slopes[i, j] @ covariates[t])``. `df` is
    infinite for Gaussian noise. `initial_lag_covariances` has the covariances of a
    hidden first state with each of the ``order - 1`` before it.
    """

    kind: ModelKind
    startprob: NDArray
    transmat: NDArray
    ar_coefs: NDArray
    state_covariances: NDArray
    intercepts: NDArray
    initial_means: NDArray
    initial_covariances: NDArray
    loadings: NDArray
    noise_covariance: NDArray
    exog_coefs: NDArray
    transition_slopes: NDArray
    df: NDArray
    initial_lag_covariances: NDArray

    @classmethod
    def from_arrays(cls, kind: ModelKind, arrays: dict[str, NDArray]) -> Self:
        """Build the record from arrays in the shapes of `Sizes.shapes`."""
        n_regimes, n_channels = arrays["intercepts"].shape
        _, order, dim, _ = arrays["ar_coefs"].shape
        full = {
            "exog_coefs": np.zeros((n_regimes, n_channels, 0)),
            "transition_slopes": np.zeros((n_regimes, n_regimes, 0)),
            "df": np.array(np.inf),
            "initial_lag_covariances": np.zeros(
                (n_regimes, max(order - 1, 0), dim, dim)
            ),
        }
        if not kind.has_hidden_state:
            full["loadings"] = np.eye(n_channels)
            full["noise_covariance"] = np.zeros((n_channels, n_channels))
        full |= arrays
        loadings = full["loadings"]
        full["loadings"] = np.broadcast_to(loadings, (n_regimes, *loadings.shape[-2:]))
        return cls(kind, **full)

    def arrays(self) -> dict[str, NDArray]:
        """The inverse of `from_arrays`."""
        shapes = self.sizes.shapes()
        arrays = {name: getattr(self, name) for name in shapes}
        if len(shapes.get("loadings", ())) == 2:
            arrays["loadings"] = self.loadings[0]
        return arrays

    @cached_property
    def sizes(self) -> Sizes:
        n_regimes, order, dim, _ = self.ar_coefs.shape
        _, n_channels, n_exog = self.exog_coefs.shape
        n_covariates, is_t = self.transition_slopes.shape[2], bool(self.df != np.inf)
        return Sizes(
            self.kind, n_regimes, order, dim, n_channels, n_exog, n_covariates, is_t
        )

    @property
    def input_coefs(self) -> NDArray:
        """The coefficients of `Rows.inputs`: `exog_coefs`, then the intercepts."""
        return np.concatenate([self.exog_coefs, self.intercepts[:, :, None]], axis=2)

    @cached_property
    def design(self) -> NDArray:
        """A row's coefficients of the hidden state, then of the inputs."""
        return np.concatenate([self.loadings, self.input_coefs], axis=2)

    @property
    def one_step_covariances(self) -> NDArray:
        """Each regime's covariance of a row, given the state before it."""
        signal = self.loadings @ self.state_covariances @ self.loadings.mT
        return signal + self.noise_covariance

    @property
    def stacked_initial_covariances(self) -> NDArray:
        """That of the first state and, if it is hidden, its lags from newest on."""
        n_regimes, order, dim, _ = self.ar_coefs.shape
        if order == 1 or not self.kind.has_hidden_state:
            return self.initial_covariances
        lags = self.initial_lag_covariances
        blocks = [lags[:, ::-1].mT, self.initial_covariances[:, None], lags]
        distances = np.arange(order) - np.arange(order)[:, None]
        stacked = np.concatenate(blocks, axis=1)[:, distances + order - 1]
        return stacked.transpose(0, 1, 3, 2, 4).reshape(n_regimes, order * dim, -1)

    @cached_property
    def first_states(self) -> NDArray:
        """Each regime's first stacked state, as its covariance with its mean below."""
        covariances = self.stacked_initial_covariances
        means = np.concatenate([self.initial_means] * self.sizes.order, axis=1)
        if self.kind.has_process_per_regime:  # each regime starts them all
            blocks = np.eye(len(means))[:, None, :, None] * covariances[:, :, None]
            joint = np.concatenate([blocks, means], axis=None)
            return joint.reshape(1, -1, means.size).repeat(len(means), axis=0)
        return np.concatenate([covariances, means[:, None]], axis=1)

    def permuted(self, order: NDArray) -> Self:
        """The same model, with the old regime ``order[j]`` as regime j."""
        moved = {
            name: getattr(self, name)[order]
            for name in PARAMETER_NAMES
            if name not in ("noise_covariance", "df")
        }
        for name in ("transmat", "transition_slopes"):
            moved[name] = moved[name][:, order]
        return replace(self, **moved)

    def untempered(self) -> Self:
        """The same parameters as a plain model, whose densities are proper."""
        return replace(self, kind=replace(self.kind, duration=None))

    def rescaled(self, centre: NDArray, scale: NDArray) -> Self:
        """The same model for the channels ``(y - centre) / scale``."""
        squares, intercepts = np.outer(scale, scale), self.intercepts - centre
        # Without a shift, unknown (NaN) coefficients must not reach the intercepts.
        if self.kind.intercepts_depend_on_lags and centre.any():
            intercepts += self.ar_coefs.sum(axis=1) @ centre
        new = {
            "intercepts": intercepts / scale,
            "exog_coefs": self.exog_coefs / scale[:, None],
        }
        if self.kind.has_hidden_state:
            new["loadings"] = self.loadings / scale[:, None]
            new["noise_covariance"] = self.noise_covariance / squares
        else:
            new["ar_coefs"] = self.ar_coefs * (scale / scale[:, None])
            new["state_covariances"] = self.state_covariances / squares
            new["initial_means"] = (self.initial_means - centre) / scale
            new["initial_covariances"] = self.initial_covariances / squares
        return replace(self, **new)


PARAMETER_NAMES = tuple(field.name for field in fields(Parameters)[1:])
