"""The kinds of switching model. Other code asks a kind, and never tests its name."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model.parameters import ModelKind, Parameters, Sizes
from skssm.switching._model.stationary import stationary_means


class Var(ModelKind):
    """An autoregression of the channels themselves."""

    name = "var"
    noise_name = "state_covariances"
    intercepts_depend_on_lags = True

    def rescaled(
        self, parameters: Parameters, centre: NDArray, scale: NDArray
    ) -> Parameters:
        squares = np.outer(scale, scale)
        # Without a shift, unknown (NaN) coefficients must not reach the intercepts.
        lagged = parameters.ar_coefs.sum(axis=1) @ centre if centre.any() else 0
        return replace(
            parameters,
            ar_coefs=parameters.ar_coefs * (scale / scale[:, None]),
            state_covariances=parameters.state_covariances / squares,
            intercepts=(parameters.intercepts - centre + lagged) / scale,
            exog_coefs=parameters.exog_coefs / scale[:, None],
            initial_means=(parameters.initial_means - centre) / scale,
            initial_covariances=parameters.initial_covariances / squares,
        )

    def regime_means(self, parameters: Parameters) -> NDArray:
        return stationary_means(parameters.ar_coefs, parameters.intercepts)


class Poisson(Var):
    """Counts that are independent, given the regime. They have no units."""

    has_counts = True


class _HiddenState(ModelKind):
    """Channels that are a hidden autoregression, seen through noise."""

    has_hidden_state = True
    noise_name = "noise_covariance"

    def shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
        by_regime = (sizes.n_regimes,) if self.has_process_per_regime else ()
        shapes: dict[str, tuple[int, ...]] = {
            "loadings": (*by_regime, sizes.n_channels, sizes.state_dim),
            "noise_covariance": (sizes.n_channels, sizes.n_channels),
        }
        if sizes.order > 1:
            shape = sizes.n_regimes, sizes.order - 1, sizes.state_dim, sizes.state_dim
            shapes["initial_lag_covariances"] = shape
        return shapes

    def rescaled(
        self, parameters: Parameters, centre: NDArray, scale: NDArray
    ) -> Parameters:
        return replace(
            parameters,
            intercepts=(parameters.intercepts - centre) / scale,
            exog_coefs=parameters.exog_coefs / scale[:, None],
            loadings=parameters.loadings / scale[:, None],
            noise_covariance=parameters.noise_covariance / np.outer(scale, scale),
        )


class Dynamics(_HiddenState):
    """One hidden process, whose equation the regime picks."""

    name = "dynamics"


class Observations(_HiddenState):
    """One hidden process per regime. All run, and the regime picks the visible one."""

    name = "observations"
    has_process_per_regime = True


OBSERVATIONS, DYNAMICS, VAR = Observations(), Dynamics(), Var()
POISSON = Poisson()
KINDS: dict[str, ModelKind] = {
    kind.name: kind for kind in (OBSERVATIONS, DYNAMICS, VAR)
}
