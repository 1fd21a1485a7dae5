"""The limits on which a fit can end: how to tell, and what to tell the user."""

import warnings
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.least_squares import LeastSquares, is_redundant
from skssm.frontier._model.likelihood import Likelihood

# An average is worth a warning once this much of its weight is on one limit.
_MUCH_WEIGHT = 0.25
# A truncated normal has lost its cut beyond this mu / sigma_u, and has become the
# exponential beyond this sigma_u, relative to the least-squares residuals.
_UNCUT = 4.0
_EXPONENTIAL_SIGMA_U = 100.0
# A row has no inefficiency to speak of below this mean, in the same units.
_VANISHED = 1e-3


class BoundaryWarning(UserWarning):
    """The best fit lies on a limit of the model, such as no inefficiency."""


class Boundary(IntEnum):
    """The limit of the parameter space at which a fit ended, if any."""

    NONE = 0
    EXACT_FIT = 1
    NO_INEFFICIENCY = 2
    NO_NOISE = 3
    EXPONENTIAL = 4
    NO_TRUNCATION = 5
    NO_SPREAD = 6
    ABRUPT_DECAY = 7
    SEPARATION = 8


EXPLANATIONS = {
    Boundary.EXACT_FIT: (
        "The terms fit y exactly, so there is neither noise nor inefficiency to "
        "estimate; sigma_v is at its floor. Check whether a column restates y."
    ),
    Boundary.NO_INEFFICIENCY: (
        "Least squares is the maximum, on the boundary sigma_u = 0: the residuals "
        "have the wrong skew or no firm effects, so the data show no inefficiency. "
        "Check `frontier` ('production' or 'cost') and look for outliers."
    ),
    Boundary.NO_NOISE: (
        "The likelihood is highest with no noise, on the boundary where sigma_v is at "
        "its floor, as is common in small samples. Standard errors have no theory "
        "there, so those of least squares are given, and inefficiency_test rejects "
        "too often. StochasticFrontierSelector's default criterion keeps both scales "
        "off zero."
    ),
    Boundary.EXPONENTIAL: (
        "The truncated normal has no finite maximum: mu runs to minus infinity, "
        "where it becomes the exponential. Slopes and efficiencies are those of that "
        "limit, but mu and sigma_u mean nothing. Use distribution='exponential'."
    ),
    Boundary.NO_TRUNCATION: (
        "mu is so far above zero that the truncated normal is not truncated, and "
        "cannot be told from the intercept: efficiencies can be ranked, but their "
        "level is arbitrary. Use distribution='half_normal' or 'random_effects'; "
        "under time_decay, add a trend to the frontier."
    ),
    Boundary.NO_SPREAD: (
        "sigma_u is on the boundary at zero, so inefficiency is a fixed function of "
        "the determinants or the period. They may belong among the frontier's terms."
    ),
    Boundary.ABRUPT_DECAY: (
        "eta has no finite maximum: it puts all inefficiency in the first or the "
        "last period. Use time_decay=False, and look for outliers in that period."
    ),
    Boundary.SEPARATION: (
        "The determinants single out rows that show no inefficiency, so some of their "
        "coefficients have no finite maximum. Slopes and efficiencies are those of "
        "that limit, but those coefficients, mu and sigma_u mean nothing. Merge "
        "levels, or drop the determinant."
    ),
}


def find_boundaries(
    objective: FrontierObjective, fits: LeastSquares, optimum: Optimum
) -> tuple[NDArray, NDArray]:
    """Return each fit's boundary, and which error parameters it leaves free."""
    likelihood = objective.likelihood
    layout, sample = likelihood.layout, likelihood.sample
    errors = optimum.theta[:, likelihood.n_terms :]
    lower, upper = objective.bounds
    free = (errors > lower + 1e-6) & (errors < upper - 1e-6)
    boundary = np.full(len(errors), Boundary.NONE, dtype=np.int8)
    if "decay" in layout:
        boundary[~free[:, -1]] = Boundary.ABRUPT_DECAY
    if sample.determinants.size:
        boundary[_separated(likelihood, optimum.theta)] = Boundary.SEPARATION
    if "location" in layout:
        sigma_u = np.exp(errors[:, 1])
        if "decay" in layout:
            boundary[~free[:, 2]] = Boundary.NO_TRUNCATION
        elif not sample.determinants.size:
            uncut = errors[:, 2] * (1 / sigma_u + sigma_u) > _UNCUT
            boundary[uncut], free[uncut, 2] = Boundary.NO_TRUNCATION, False
        # The likelihood flattens toward these two, so a climb stops short of them.
        narrow = errors[:, 1] < lower[:, 1] + np.log(10)
        wide = sigma_u > _EXPONENTIAL_SIGMA_U
        boundary[narrow], boundary[wide] = Boundary.NO_SPREAD, Boundary.EXPONENTIAL
        free[narrow | wide, 1] = False
    boundary[~free[:, 0]] = Boundary.NO_NOISE
    boundary[~fits.residuals.any(axis=1)] = Boundary.EXACT_FIT
    return boundary, free


def _separated(likelihood: Likelihood, theta: NDArray) -> NDArray:
    """Return the models whose rows with some inefficiency cannot pin down delta."""
    _, log_scale, mu = likelihood.variables(theta)
    kept = likelihood.distribution.mean(log_scale, mu).value > _VANISHED
    sample = likelihood.sample
    drivers = np.r_[sample.terms[:1], sample.determinants]
    gram = (drivers * kept[:, None]) @ drivers.T / sample.n_rows
    return np.flatnonzero(is_redundant(gram).any(axis=1))


def warn_about_average(weights: NDArray, boundaries: NDArray, best: str | None) -> None:
    """Warn if many models ended on a limit, or the `best` shows no inefficiency."""
    shares = np.bincount(boundaries, weights, minlength=len(Boundary))
    troubles = [
        f"Models with {shares[boundary]:.0%} of the weight are on a boundary. {text}"
        for boundary, text in EXPLANATIONS.items()
        if shares[boundary] >= _MUCH_WEIGHT
    ]
    if not troubles and best == Boundary.NO_INEFFICIENCY.name.lower():
        text = EXPLANATIONS[Boundary.NO_INEFFICIENCY]
        troubles.append(
            f"For the best model: {text} The averaged sigma_u and efficiencies rest "
            "on the prior, or on other models."
        )
    if troubles:
        warnings.warn(" ".join(troubles), BoundaryWarning, stacklevel=5)
