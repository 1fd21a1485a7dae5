"""What a fit must respect: fixed and shared parameters, floors and stability."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.regression import CovarianceRule, complete_covariances
from skssm.switching._model.parameters import PARAMETER_NAMES, Parameters
from skssm.switching._model.stationary import (
    side_by_side,
    spectral_radius,
    stabilized,
    stationary_covariances,
)
from skssm.switching._model.transitions import start_distribution

SHAREABLE = (
    "transmat",
    "ar_coefs",
    "state_covariances",
    "intercepts",
    "exog_coefs",
    "loadings",
    "noise_covariance",
)


def fill_rows(fixed: NDArray, weights: NDArray) -> NDArray:
    """Share out what the `fixed` probabilities leave, in proportion to `weights`."""
    free = np.isnan(fixed)
    weights = np.where(free, weights, 0)
    left = np.maximum(1 - np.where(free, 0, fixed).sum(axis=-1, keepdims=True), 0)
    totals = weights.sum(axis=-1, keepdims=True)
    return np.where(free, left * weights / np.where(totals > 0, totals, 1), fixed)


@dataclass(frozen=True)
class Constraints:
    """`fixed` is NaN where free. `floor` is a variance in the units of the fit.

    `shared_inputs` lists the exogenous columns whose coefficients are shared, even if
    "exog_coefs" as a whole is not.
    """

    fixed: Parameters
    shared: frozenset[str]
    noise_type: str
    floor: float
    max_radius: float | None
    shared_inputs: tuple[int, ...] = ()

    def free(self, name: str) -> NDArray:
        return self._free[name]

    @cached_property
    def _free(self) -> dict[str, NDArray]:
        return {name: np.isnan(getattr(self.fixed, name)) for name in PARAMETER_NAMES}

    def masks(self, *names: str) -> tuple[NDArray, NDArray]:
        """The free entries and shared columns of coefficients that lie side by side."""
        blocks = [self.free(name) for name in names]
        blocks = [side_by_side(b) if b.ndim == 4 else np.atleast_3d(b) for b in blocks]
        shared = np.repeat(
            [n in self.shared for n in names], [b.shape[2] for b in blocks]
        )
        return np.dstack(blocks), shared

    @cached_property
    def pins_regimes(self) -> bool:
        """Whether the fixed values tell the regimes apart."""
        order = np.arange(len(self.fixed.transmat))
        # A rotation and one swap generate every permutation.
        return not all(
            np.array_equal(array, self.fixed.arrays()[name], equal_nan=True)
            for moved in (np.roll(order, 1), np.r_[order[1::-1], order[2:]])
            for name, array in self.fixed.permuted(moved).arrays().items()
        )

    def state_rule(self, parameters: Parameters) -> CovarianceRule:
        kind, floor = self.noise_type, self.floor
        if (
            parameters.kind.has_hidden_state
        ):  # the loadings set the units of a hidden state
            gain = np.square(parameters.loadings).sum(axis=1).max()
            kind, floor = "full", floor / max(gain, 1)
        shared = "state_covariances" in self.shared
        return CovarianceRule(kind, self.fixed.state_covariances, shared, floor)

    @property
    def noise_rule(self) -> CovarianceRule:
        fixed = self.fixed.noise_covariance[None]
        return CovarianceRule(self.noise_type, fixed, False, self.floor)

    def overlay(self, name: str, array: NDArray) -> NDArray:
        """Average a shared parameter over the regimes, and write its fixed entries."""
        if name in self.shared:
            array = array.mean(axis=0)
        return np.where(self.free(name), array, getattr(self.fixed, name))

    def startprob(self, transmat: NDArray) -> NDArray:
        stationary = start_distribution(transmat)
        if self.free("startprob").all():
            return stationary
        return fill_rows(self.fixed.startprob, stationary)

    def initial_covariances(self, ar_coefs: NDArray, noises: NDArray) -> NDArray:
        """The hidden state's first covariance: stationary, where it is not fixed."""
        if not self.free("initial_covariances").any():
            return self.fixed.initial_covariances
        return self._with_fixed_initial(stationary_covariances(ar_coefs, noises))

    def _with_fixed_initial(self, covariances: NDArray) -> NDArray:
        free, fixed = self.free("initial_covariances"), self.fixed.initial_covariances
        if free.all():
            return covariances
        if not free.any():
            return fixed
        rule = CovarianceRule("full", fixed, False, 1e-100)
        return _completed("initial_covariances", covariances, rule)

    def tie(self, parameters: Parameters) -> Parameters:
        """Derive the initial distributions from the other parameters."""
        covariances = parameters.initial_covariances
        if parameters.kind.has_hidden_state:
            noises = parameters.state_covariances
            covariances = self.initial_covariances(parameters.ar_coefs, noises)
        startprob = self.startprob(parameters.transmat)
        return replace(parameters, startprob=startprob, initial_covariances=covariances)

    def impose(self, guess: Parameters) -> Parameters:
        """Parameters near `guess` that satisfy the constraints."""
        names = ("transmat", "ar_coefs", "intercepts", "loadings", "initial_means")
        new: dict[str, Any] = {n: self.overlay(n, getattr(guess, n)) for n in names}
        # EM could never leave a zero that the user has not asked for.
        new["transmat"] = fill_rows(self.fixed.transmat, new["transmat"].clip(1e-12))
        new["ar_coefs"] = self._stable(new["ar_coefs"])
        guess = replace(guess, **new)
        noises = guess.state_covariances
        if "state_covariances" in self.shared:
            noises = noises.mean(axis=0, keepdims=True)
        new["state_covariances"] = _completed(
            "state_covariances", noises, self.state_rule(guess)
        )
        if not guess.kind.has_hidden_state:
            first = self._with_fixed_initial(guess.initial_covariances)
            new["initial_covariances"] = first
        else:
            noise = guess.noise_covariance[None]
            noise = _completed("noise_covariance", noise, self.noise_rule)
            new["noise_covariance"] = noise[0]
        return self.tie(replace(guess, **new))

    def _stable(self, ar_coefs: NDArray) -> NDArray:
        """Shrink the free coefficients; fixed ones may keep a regime past the bound."""
        if self.max_radius is None:
            return ar_coefs
        shrunk = self.overlay("ar_coefs", stabilized(ar_coefs, self.max_radius))
        inside = spectral_radius(shrunk) <= self.max_radius
        return np.where(
            inside[:, None, None, None], shrunk, self.overlay("ar_coefs", 0 * shrunk)
        )

    def radius_limits(self, ar_coefs: NDArray) -> NDArray:
        """The spectral radius that each regime may have after a step from here."""
        if self.max_radius is None:
            return np.full(len(ar_coefs), np.inf)
        return np.maximum(spectral_radius(ar_coefs), self.max_radius)

    def allow(self, new: Parameters, old: Parameters) -> bool:
        """Whether `new`, which keeps the equalities, keeps the inequalities too."""
        return bool(
            (np.sign(new.transmat) == np.sign(old.transmat)).all()
            and self.state_rule(new).allows(new.state_covariances)
            and (
                not new.kind.has_hidden_state
                or self.noise_rule.allows(new.noise_covariance)
            )
            and (
                self.max_radius is None
                or (
                    spectral_radius(new.ar_coefs) <= self.radius_limits(old.ar_coefs)
                ).all()
            )
        )


def _completed(name: str, guess: NDArray, rule: CovarianceRule) -> NDArray:
    covariances = complete_covariances(guess, rule)
    if covariances is None:
        raise ValueError(
            f"No positive definite matrix has the entries in fixed[{name!r}]."
        )
    return covariances
