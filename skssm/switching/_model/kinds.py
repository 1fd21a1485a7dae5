"""The kinds of switching model. Other code asks a kind, and never tests its name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.latent import LatentInference
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import stationary_means
from skssm.switching._model.statistics import Predictions, Regression, Statistics
from skssm.switching._model.transitions import Carry
from skssm.switching._model.var import VarInference


class Inference(Protocol):
    """A filter that has run over some rows."""

    chain: Chain

    @property
    def proba(self) -> NDArray:
        """The probabilities of the regimes in each row."""

    def smooth(self) -> None:
        """Go back over the rows. The methods below then answer given all of them."""

    def statistics(self, diagonal: bool = False) -> Statistics:
        """The sums of an E-step. Call `smooth` first.

        For `diagonal` noise, the sums of two channels' products may be left out.
        """

    def first_sums(self) -> Regression:
        """The sums of each sequence's first state. Call `smooth` first."""

    def states(self) -> tuple[NDArray, NDArray]:
        """The mean and covariance of the state in each row."""

    def filled(self) -> NDArray:
        """The rows, with expectations in their gaps."""

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of the kept rows, all missing."""

    def predictions(self) -> Predictions:
        """Each row's law given the earlier ones. The filter must have kept all rows."""

    def path(self) -> NDArray:
        """After a Viterbi filter, the most probable regimes."""

    def carry(self) -> Carry:
        """What would continue each sequence."""

    def push(self, values: NDArray, inputs: NDArray) -> tuple[NDArray, NDArray]:
        """Filter the next complete row in place of the only one; return `states`."""

    def gradient(self, diagonal: bool) -> dict[str, NDArray]:
        """The log-likelihood's derivatives by name; call it in place of `smooth`.

        Each entry counts as independent of the others, and those of a covariance are
        symmetric. The chain's counts are left ready for `transitions.gradient`. For
        `diagonal` noise, the derivatives by its covariances may be wrong.
        """


@dataclass(frozen=True)
class ModelKind(ABC):
    """What sets one model apart from the others."""

    name: ClassVar[str]
    has_hidden_state: ClassVar[bool] = False
    has_process_per_regime: ClassVar[bool] = False
    noise_name: ClassVar[str]  # the covariance that `noise_type` describes
    # Whether moving the channels' zero changes the intercepts through the lags.
    intercepts_depend_on_lags: ClassVar[bool] = False
    # Whether a row's density depends on the regimes of its lags too.
    expands_chain: ClassVar[bool] = False

    def shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
        """The parameters that only this kind has."""
        return {}

    @abstractmethod
    def rescaled(
        self, parameters: Parameters, centre: NDArray, scale: NDArray
    ) -> Parameters:
        """The same model for the channels ``(y - centre) / scale``."""

    def regime_means(self, parameters: Parameters) -> NDArray:
        """The channels' means if a regime lasted for ever, with zero inputs."""
        return parameters.intercepts.copy()

    @abstractmethod
    def infer(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> Inference:
        """Filter the rows, keeping the states of the last `n_kept`."""

    def gradient(
        self, rows: Rows, parameters: Parameters, chain: Chain, diagonal: bool
    ) -> dict[str, NDArray]:
        """Filter the rows, and go back for `Inference.gradient`."""
        return self.infer(rows, parameters, chain, len(rows), None).gradient(diagonal)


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

    def infer(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> Inference:
        return VarInference(rows, parameters, chain, n_kept, carry)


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

    def infer(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> Inference:
        return LatentInference(rows, parameters, chain, n_kept, carry)

    def gradient(
        self, rows: Rows, parameters: Parameters, chain: Chain, diagonal: bool
    ) -> dict[str, NDArray]:
        inference = LatentInference(rows, parameters, chain, len(rows), None, True)
        return inference.gradient(diagonal)


class Dynamics(_HiddenState):
    """One hidden process, whose equation the regime picks."""

    name = "dynamics"


class Observations(_HiddenState):
    """One hidden process per regime. All run, and the regime picks the visible one."""

    name = "observations"
    has_process_per_regime = True


OBSERVATIONS, DYNAMICS, VAR = Observations(), Dynamics(), Var()
KINDS: dict[str, ModelKind] = {
    kind.name: kind for kind in (OBSERVATIONS, DYNAMICS, VAR)
}
