"""What a fit must respect: fixed and shared parameters, floors and stability."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.gls import CovarianceRule
from skssm.switching._model import stationary
from skssm.switching._model.parameters import PARAMETER_NAMES, Parameters, Sizes
from skssm.switching._model.statistics import Regression
from skssm.switching._model.transitions import start_distribution, stationary_gradient

_OF_A_REGIME = "ar_coefs", "state_covariances", "intercepts", "exog_coefs", "loadings"
SHAREABLE = "transmat", *_OF_A_REGIME, "noise_covariance"

# The noise's floor already bounds the likelihood. A hidden state needs one only against
# rounding, and a higher one would keep a trend from being smooth.
_STATE_FLOOR_SHARE = 1e-3
_ROOT_ROUNDING = 1e-4  # a repeated root is computed no better than this


def fill_rows(fixed: NDArray, weights: NDArray) -> NDArray:
    """Share out what the `fixed` probabilities leave, in proportion to `weights`."""
    free = np.isnan(fixed)
    if free.all():
        return free * weights / weights.sum(axis=-1, keepdims=True)
    weights = np.where(free, weights, 0)
    left = np.maximum(1 - np.where(free, 0, fixed).sum(axis=-1, keepdims=True), 0)
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(free, left * weights / np.where(totals > 0, totals, 1), fixed)


def _last_allowed(transmat: NDArray) -> tuple[NDArray, NDArray]:
    rows = np.arange(len(transmat))
    return rows, rows[-1] - (transmat[:, ::-1] != 0).argmax(axis=1)


def reference_slopes(transmat: NDArray, n_covariates: int) -> NDArray:
    """The fixed slopes: zero for forbidden moves, and each row's last allowed one."""
    slopes = np.where(transmat == 0, 0, np.nan)
    slopes[_last_allowed(transmat)] = 0
    return np.repeat(slopes[:, :, None], n_covariates, axis=2)


class Equation(NamedTuple):
    """The coefficients of one regression, side by side as an array (M, n, k).

    `first` names those before the inputs'. Each column is `shared` or not.
    """

    first: str
    has_inputs: bool
    width: int  # of the first
    free: NDArray
    shared: NDArray

    def join(self, arrays: dict[str, NDArray]) -> NDArray:
        first = arrays[self.first]
        first = stationary.side_by_side(first) if first.ndim == 4 else first
        if not self.has_inputs:
            return first
        inputs = arrays["exog_coefs"], arrays["intercepts"][:, :, None]
        return np.concatenate([first, *inputs], axis=2)

    def split(self, coefs: NDArray) -> dict[str, Any]:
        first = coefs[:, :, : self.width]
        first = stationary.by_lag(first) if self.first == "ar_coefs" else first
        arrays = {self.first: first}
        if self.has_inputs:
            arrays["exog_coefs"] = coefs[:, :, self.width : -1]
            arrays["intercepts"] = coefs[:, :, -1]
        return arrays


@dataclass(frozen=True)
class Constraints:
    """`fixed` is NaN where free.

    `floor` is the least noise variance, of all channels or of each. `shared_inputs`
    lists exogenous columns whose coefficients are shared, though "exog_coefs" as a
    whole is not. `spreads` holds the channels' mean squares, which a diffuse first
    state must dwarf. `Scaling` sets it, and puts the rest in the units of the fit.
    Without `has_joint_lags`, the lags of a first state are independent draws.
    Each regime gets `shrinkage` imagined rows, whose sums `Scaling` puts in `imagined`.
    """

    fixed: Parameters
    shared: frozenset[str]
    noise_type: str
    floor: float | NDArray
    max_radius: float | None
    shared_inputs: tuple[int, ...] = ()
    spreads: NDArray | None = None
    has_joint_lags: bool = True
    shrinkage: float = 0.0
    chooses_shrinkage: bool = False
    imagined: Regression | None = None

    @property
    def sizes(self) -> Sizes:
        return self.fixed.sizes

    @property
    def is_diagonal(self) -> bool:
        return self.noise_type != "full"

    @cached_property
    def free(self) -> dict[str, NDArray]:
        return {name: np.isnan(getattr(self.fixed, name)) for name in PARAMETER_NAMES}

    def is_shared(self, name: str) -> NDArray:
        """Whether a parameter is shared, along its last axis."""
        shared = np.full(self.free[name].shape[-1], name in self.shared)
        if name == "exog_coefs":
            shared[list(self.shared_inputs)] = True
        return shared | (name == "transition_slopes" and "transmat" in self.shared)

    def is_own(self, name: str) -> NDArray:
        """Whether each regime has its own free value, along a parameter's last axis."""
        free = self.free[name]
        return free.any(axis=tuple(range(free.ndim - 1))) & ~self.is_shared(name)

    @cached_property
    def own_names(self) -> list[str]:
        """The parameters of the equations in which the regimes are free to differ."""
        return [name for name in _OF_A_REGIME if self.is_own(name).any()]

    def _equation(self, first: str, has_inputs: bool) -> Equation:
        width = self.sizes.state_dim * (self.sizes.order if first == "ar_coefs" else 1)
        shared = [np.full(width, first in self.shared)]
        if has_inputs:
            shared += [self.is_shared("exog_coefs"), self.is_shared("intercepts")[:1]]
        equation = Equation(first, has_inputs, width, np.empty(0), np.hstack(shared))
        return equation._replace(free=equation.join(self.free))

    @cached_property
    def state_equation(self) -> Equation:
        return self._equation("ar_coefs", not self.fixed.kind.has_hidden_state)

    @cached_property
    def channel_equation(self) -> Equation:
        return self._equation("loadings", True)

    @cached_property
    def n_own_coefs(self) -> int:
        """The most coefficients that a regime has to itself in one equation."""
        equations = [self.state_equation]
        if self.fixed.kind.has_hidden_state:
            equations.append(self.channel_equation)
        return int(max((e.free & ~e.shared).sum(axis=2).max() for e in equations))

    @cached_property
    def n_saturating_rows(self) -> int:
        """The most rows that a regime can fit with no error in some direction."""
        rule = self.rules["state_covariances"]
        is_own_matrix = rule.form == "full" and not rule.shared and rule.free.any()
        return self.n_own_coefs + (self.sizes.state_dim - 1 if is_own_matrix else 0)

    @cached_property
    def imagined_stays(self) -> NDArray:
        """One for each regime, or one seen only in the last row would end at once."""
        return np.diag(min(self.shrinkage, 1) * self.free["transmat"].diagonal())

    @cached_property
    def rules(self) -> dict[str, CovarianceRule]:
        """Each covariance's rule. That of the noise is for a shared stack of one."""
        fixed, shared = self.fixed, "state_covariances" in self.shared
        form, floors = self.noise_type, np.full(self.sizes.n_channels, self.floor)
        rules = {}
        if fixed.kind.has_hidden_state:
            noise = fixed.noise_covariance[None]
            rules["noise_covariance"] = CovarianceRule(form, noise, True, floors)
            floor = _STATE_FLOOR_SHARE * floors.min()  # the loadings start near 1
            form, floors = "full", np.full(self.sizes.state_dim, floor)
        rule = CovarianceRule(form, fixed.state_covariances, shared, floors)
        return rules | {"state_covariances": rule}

    @cached_property
    def pins_regimes(self) -> bool:
        """Whether the fixed values tell the regimes apart."""
        transmat, is_stay = self.fixed.transmat, np.eye(self.sizes.n_regimes) == 1
        # The zeros of the slopes only pick a reference.
        others = "transmat", "transition_slopes", "noise_covariance", "df"
        parts = [getattr(self.fixed, name) for name in self.free.keys() - others]
        parts += [transmat[is_stay], transmat[~is_stay]]
        return not all(np.array_equal(x[1:], x[:-1], equal_nan=True) for x in parts)

    @cached_property
    def radius_bounds(self) -> NDArray:
        """Each regime's bound, unless its fixed lags alone go beyond that."""
        forced = stationary.spectral_radius(np.nan_to_num(self.fixed.ar_coefs))
        bound = self.max_radius or np.inf
        return np.where(forced > bound, forced + _ROOT_ROUNDING, bound)

    def stabilize(self, ar_coefs: NDArray, fallback: NDArray) -> NDArray:
        """Shrink the free lags into the bounds, or else take those of `fallback`."""
        if self.max_radius is None:
            return ar_coefs
        shrunk = stationary.stabilized(ar_coefs, self.radius_bounds)
        if shrunk is ar_coefs or self.free["ar_coefs"].all():
            return shrunk
        shrunk = self.overlay("ar_coefs", shrunk)
        inside = stationary.spectral_radius(shrunk) <= self.radius_bounds
        return np.where(inside[:, None, None, None], shrunk, fallback)

    def overlay(self, name: str, array: NDArray) -> NDArray:
        """Average a shared parameter over the regimes, and write its fixed entries."""
        if (shared := self.is_shared(name)).any():
            array = np.where(shared, array.mean(axis=0), array)
        return np.where(self.free[name], array, getattr(self.fixed, name))

    def startprob(self, transmat: NDArray) -> NDArray:
        return fill_rows(self.fixed.startprob, start_distribution(transmat))

    @cached_property
    def _ties_lags(self) -> bool:
        """Under fixed entries no law relates the first lags: they are independent."""
        return self.has_joint_lags and bool(self.free["initial_covariances"].all())

    def tie(self, parameters: Parameters, **changes: Any) -> Parameters:
        """Make the changes, and derive the initial distributions from the result."""
        arrays = {name: getattr(parameters, name) for name in PARAMETER_NAMES} | changes
        arrays["startprob"] = self.startprob(arrays["transmat"])
        if parameters.kind.has_counts:
            arrays["intercepts"] = np.maximum(arrays["intercepts"], self.floor)
        if parameters.kind.has_hidden_state:
            first = stationary.FirstState(arrays, self.spreads)
            arrays["initial_covariances"] = self._with_fixed_first(first.covariances)
            arrays["initial_lag_covariances"] = first.lag_covariances * self._ties_lags
        return Parameters(parameters.kind, **arrays)

    def untie(
        self, parameters: Parameters, partials: dict[str, NDArray]
    ) -> dict[str, NDArray]:
        """Add to the derivatives what flows through the initial distributions."""
        partials, transmat = dict(partials), parameters.transmat
        free, starts = self.free["startprob"], partials["startprob"]
        if not free.all():  # the free entries are scaled to the mass that is left
            shares = start_distribution(transmat) * free
            starts = starts * free
            starts = starts - starts.sum() * shares / max(shares.sum(), 1e-300)
        through_start = stationary_gradient(transmat, starts)
        partials["transmat"] = partials["transmat"] + through_start
        if parameters.kind.has_hidden_state:
            first = stationary.FirstState(vars(parameters), self.spreads)
            by_own = partials["initial_covariances"] * self.free["initial_covariances"]
            by_lags = partials["initial_lag_covariances"] * self._ties_lags
            for name, part in first.gradient(by_own, by_lags).items():
                partials[name] = partials[name] + part
        return partials

    def _with_fixed_first(self, covariances: NDArray) -> NDArray:
        free, fixed = self.free["initial_covariances"], self.fixed.initial_covariances
        if free.all() or not free.any():
            return np.where(free, covariances, fixed)
        rule = CovarianceRule("full", fixed, False, np.full(fixed.shape[1], 1e-100))
        return _completed("initial_covariances", covariances, rule)

    def impose(self, guess: Parameters) -> Parameters:
        """Parameters near `guess` that satisfy the constraints."""
        names = "transmat", "ar_coefs", "intercepts", "exog_coefs", "loadings"
        new = {name: self.overlay(name, getattr(guess, name)) for name in names}
        # No step could leave a zero that the user has not asked for.
        new["transmat"] = fill_rows(self.fixed.transmat, new["transmat"].clip(1e-12))
        no_lags = np.nan_to_num(self.fixed.ar_coefs)
        new["ar_coefs"] = self.stabilize(new["ar_coefs"], no_lags)
        for name, rule in self.rules.items():
            old = getattr(guess, name)
            stack = old.reshape(-1, *old.shape[-2:])
            new[name] = _completed(name, stack, rule).reshape(old.shape)
        if self.sizes.n_covariates:  # only the differences within a row matter
            slopes = guess.transition_slopes
            slopes = slopes - slopes[_last_allowed(self.fixed.transmat)][:, None]
            new["transition_slopes"] = self.overlay("transition_slopes", slopes)
        new["df"] = np.where(self.free["df"], guess.df, self.fixed.df)
        new["initial_means"] = self.overlay("initial_means", guess.initial_means)
        if not guess.kind.has_hidden_state:
            first = guess.initial_covariances
            new["initial_covariances"] = self._with_fixed_first(first)
        return self.tie(guess, **new)


def _completed(name: str, guess: NDArray, rule: CovarianceRule) -> NDArray:
    covariances = rule.complete(guess)
    if covariances is None:
        raise ValueError(
            f"No positive definite matrix has the entries in fixed[{name!r}]."
        )
    return covariances
