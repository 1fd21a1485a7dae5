"""What to tell the user about a fit that ends on a limit of the parameter space."""

import warnings

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fitting import Edge

# An average is worth a warning once this much of its weight is on one limit.
_MUCH_WEIGHT = 0.25


class BoundaryWarning(UserWarning):
    """The best fit lies on a limit of the model, such as no inefficiency."""


EXPLANATIONS = {
    Edge.EXACT_FIT: (
        "The terms fit y exactly, so there is neither noise nor inefficiency to "
        "estimate; sigma_v is at its floor. Check whether a column restates y."
    ),
    Edge.NO_INEFFICIENCY: (
        "Least squares is the maximum, on the boundary sigma_u = 0: the residuals "
        "have the wrong skew or no firm effects, so the data show no inefficiency. "
        "Check `frontier` ('production' or 'cost') and look for outliers."
    ),
    Edge.NO_NOISE: (
        "The likelihood is highest with no noise, on the boundary where sigma_v is at "
        "its floor, as is common in small samples. Standard errors have no theory "
        "there; those of least squares are given. StochasticFrontierSelector's "
        "default criterion keeps both scales off zero."
    ),
    Edge.EXPONENTIAL: (
        "The truncated normal has no finite maximum: mu runs to minus infinity, "
        "where it becomes the exponential. Slopes and efficiencies are those of that "
        "limit, but mu and sigma_u mean nothing. Use distribution='exponential'."
    ),
    Edge.NO_TRUNCATION: (
        "mu is so far above zero that the truncated normal is not truncated, and "
        "cannot be told from the intercept: efficiencies can be ranked, but their "
        "level is arbitrary. Use distribution='half_normal' or 'random_effects'; "
        "under time_decay, add a trend to the frontier."
    ),
    Edge.NO_SPREAD: (
        "sigma_u is on the boundary at zero, so inefficiency is a fixed function of "
        "the determinants or the period. They may belong among the frontier's terms."
    ),
    Edge.ABRUPT_DECAY: (
        "eta has no finite maximum: it puts all inefficiency in the first or the "
        "last period. Use time_decay=False, and look for outliers in that period."
    ),
}


def warn_about_average(weights: NDArray, edges: NDArray, best: str | None) -> None:
    """Warn if many models ended on a limit, or the `best` shows no inefficiency."""
    shares = np.bincount(edges, weights, minlength=len(Edge))
    troubles = [
        f"Models with {shares[edge]:.0%} of the weight are on a boundary. {text}"
        for edge, text in EXPLANATIONS.items()
        if shares[edge] >= _MUCH_WEIGHT
    ]
    if not troubles and best == Edge.NO_INEFFICIENCY.name.lower():
        troubles.append(
            f"For the best model: {EXPLANATIONS[Edge.NO_INEFFICIENCY]} The averaged "
            "sigma_u and efficiencies rest on the prior, or on other models."
        )
    if troubles:
        warnings.warn(" ".join(troubles), BoundaryWarning, stacklevel=5)
