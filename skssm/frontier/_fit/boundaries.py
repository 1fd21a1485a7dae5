"""The limits on which a fit can end: how to tell, and what to tell the user."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from skssm._utils.warn import warn
from skssm.frontier._fit.newton import Optimum
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares, is_redundant

# An average is worth a warning once this much of its weight is on one limit.
_MUCH_WEIGHT = 0.25
# A truncated normal has lost its cut beyond this mu / sigma_u.
_UNCUT = 4.0
# A row has no inefficiency, or no noise, to speak of below this share of the
# least-squares residuals.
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
    NO_FIRM_EFFECT = 9
    NO_PERSISTENT_INEFFICIENCY = 10
    NO_TRANSIENT_INEFFICIENCY = 11
    POOLED = 12
    UNIT_ROOT = 13


EXPLANATIONS = {
    Boundary.EXACT_FIT: (
        "The terms fit y exactly, so there is neither noise nor inefficiency to "
        "estimate; sigma_v is at its floor. Check whether a column restates y."
    ),
    Boundary.NO_INEFFICIENCY: (
        "The maximum lies on the boundary sigma_u = 0: the residuals have the wrong "
        "skew or no firm effects, so the data show no inefficiency. Check `frontier` "
        "('production' or 'cost') and look for outliers."
    ),
    Boundary.NO_NOISE: (
        "The likelihood is highest with no noise, on the boundary where sigma_v is at "
        "its floor, as is common in small samples. Standard errors have no theory "
        "there, so those of the model without inefficiency are given. "
        "StochasticFrontierSelector's default criterion keeps both scales off zero."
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
        "the determinants or the period, whose level can hardly be told from the "
        "intercept. They may belong among the frontier's terms."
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
    Boundary.NO_FIRM_EFFECT: (
        "The maximum lies on the boundary sigma_w = 0: the data show no lasting "
        "differences between firms, other than any persistent inefficiency. This is "
        "common, and the estimates are those of the model without firm effects."
    ),
    Boundary.NO_PERSISTENT_INEFFICIENCY: (
        "The maximum lies on the boundary sigma_h = 0: the lasting differences between "
        "firms lack the skew of inefficiency. This is common, and the estimates are "
        "those of panel='true_random'."
    ),
    Boundary.NO_TRANSIENT_INEFFICIENCY: (
        "The maximum lies on the boundary sigma_u = 0: the changes within firms lack "
        "the skew of inefficiency, so all of it is persistent."
    ),
    Boundary.POOLED: (
        "The maximum lies on the boundary sigma_w = sigma_h = 0: the data show no "
        "lasting differences between firms. The estimates are those of a cross-section."
    ),
    Boundary.UNIT_ROOT: (
        "rho is on its boundary: the noise never fades, and so cannot be told from "
        "inefficiency. Look for a term that is missing, such as a trend."
    ),
}


def vanished_scales(objective: FrontierObjective, theta: NDArray) -> dict[str, NDArray]:
    """Mark, for each component that a panel can do without, where it is zero."""
    layout = objective.layout
    names = [name for name in ("effect", "persistent") if name in layout]
    names += ["scale"] * ("persistent" in layout)
    vanished = {n: theta[:, layout[n]] < objective.limits(n)[0] + 1e-6 for n in names}
    if "scale" in vanished:
        vanished["scale"] &= ~theta[:, layout.blocks["scale"].slopes].any(axis=1)
    return vanished


def find_boundaries(
    objective: FrontierObjective, fits: LeastSquares, optimum: Optimum
) -> tuple[NDArray, NDArray]:
    """Return each fit's boundary, and which error parameters it leaves free.

    Of several boundaries, the one that matters most is marked last.
    """
    layout, theta, k = objective.layout, optimum.theta, objective.layout.n_terms
    lower, upper = objective.bounds
    free = np.ones(theta.shape, dtype=bool)
    free[:, k:] = (theta[:, k:] > lower + 1e-6) & (theta[:, k:] < upper - 1e-6)
    boundary = np.full(len(theta), Boundary.NONE, dtype=np.int8)
    vanished = vanished_scales(objective, theta)
    if "effect" in vanished:
        boundary[vanished["effect"]] = Boundary.NO_FIRM_EFFECT
    if "persistent" in vanished:
        boundary[vanished["persistent"]] = Boundary.NO_PERSISTENT_INEFFICIENCY
        boundary[vanished["persistent"] & vanished["effect"]] = Boundary.POOLED
    if "serial" in layout:
        boundary[~free[:, layout["serial"]]] = Boundary.UNIT_ROOT
    if "decay" in layout:
        boundary[~free[:, layout["decay"]]] = Boundary.ABRUPT_DECAY
    separated = _separated(layout, theta)
    if "scale" in separated:  # only its floor keeps the slopes from growing further
        separated["scale"] |= ~free[:, layout["scale"]]
    for name in separated.keys() - {"noise"}:
        boundary[separated[name]] = Boundary.SEPARATION
    if "scale" in vanished:
        boundary[vanished["scale"]] = Boundary.NO_TRANSIENT_INEFFICIENCY
        free[vanished["scale"], layout.blocks["scale"].where] = False
    if "location" in layout:
        _mark_truncated_normal(objective, theta, boundary, free)
    noiseless = ~free[:, layout["noise"]] | separated.get("noise", False)
    boundary[noiseless] = Boundary.NO_NOISE
    boundary[~fits.residuals.any(axis=1)] = Boundary.EXACT_FIT
    return boundary, free[:, k:]


def _mark_truncated_normal(
    objective: FrontierObjective, theta: NDArray, boundary: NDArray, free: NDArray
) -> None:
    layout = objective.layout
    scale, location = layout["scale"], layout["location"]
    if "decay" in layout:
        boundary[~free[:, location]] = Boundary.NO_TRUNCATION
    elif not layout.blocks["location"].role:
        uncut = theta[:, location] * 2 * np.cosh(theta[:, scale]) > _UNCUT
        boundary[uncut], free[uncut, location] = Boundary.NO_TRUNCATION, False
    lower, upper = objective.limits("scale")
    # The likelihood flattens toward sigma_u = 0, so an ascent stops short of it.
    narrow, wide = theta[:, scale] < lower + np.log(10), theta[:, scale] > upper - 1e-6
    boundary[narrow], boundary[wide] = Boundary.NO_SPREAD, Boundary.EXPONENTIAL
    free[narrow, scale] = False


def _separated(layout: Layout, theta: NDArray) -> dict[str, NDArray]:
    """Mark, by block, where the rows that keep its error cannot pin down its slopes."""
    sample = layout.sample
    separated: dict[str, NDArray] = {}
    for name, block in layout.blocks.items():
        if block.role is None:
            continue
        noise, scale, mu, *_ = layout.variables(theta, derivatives=False)
        size = noise.exp() if name == "noise" else layout.distribution.mean(scale, mu)
        determinants = np.r_[sample.terms[:1], sample.determinants[block.role]]
        gram = (
            (determinants * (size.value > _VANISHED)[:, None])
            @ determinants.T
            / sample.n_rows
        )
        separated[name] = np.any(is_redundant(gram), axis=1)
    return separated


def warn_about_average(weights: NDArray, boundaries: NDArray, best: str | None) -> None:
    """Warn if many models ended on a limit, or the `best` shows no inefficiency."""
    shares = np.bincount(boundaries, weights, minlength=len(Boundary))
    messages = [
        f"Models with {shares[boundary]:.0%} of the weight are on a boundary. {text}"
        for boundary, text in EXPLANATIONS.items()
        if shares[boundary] >= _MUCH_WEIGHT
    ]
    if not messages and best == Boundary.NO_INEFFICIENCY.name.lower():
        text = EXPLANATIONS[Boundary.NO_INEFFICIENCY]
        messages.append(
            f"For the best model: {text} The averaged sigma_u and efficiencies rest "
            "on the prior, or on other models."
        )
    if messages:
        warn(" ".join(messages), BoundaryWarning)
