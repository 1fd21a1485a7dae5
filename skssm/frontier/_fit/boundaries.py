"""The limits on which a fit can end: how to tell, and what to tell the user."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.warn import warn
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import NOISE_FLOOR, is_redundant

# An average is worth a warning once this much of its weight is on one limit.
_MUCH_WEIGHT = 0.25
# A truncated normal has lost its cut beyond this mu / sigma_u.
_UNCUT = 4.0
# A row has no inefficiency, or no noise, to speak of below this share of the
# least-squares residuals.
_VANISHED = 1e-3


class BoundaryWarning(UserWarning):
    """The best fit lies on a limit of the model, such as no inefficiency."""


# By the name that `boundary_` gives.
EXPLANATIONS = {
    "exact_fit": (
        "The terms fit y exactly, so there is neither noise nor inefficiency to "
        "estimate; sigma_v is at its floor. Check whether a column restates y."
    ),
    "no_inefficiency": (
        "The maximum lies on the boundary sigma_u = 0: the residuals have the wrong "
        "skew or no firm effects, so the data show no inefficiency. Check `frontier` "
        "('production' or 'cost') and look for outliers."
    ),
    "no_noise": (
        "The likelihood is highest with no noise, on the boundary where sigma_v is at "
        "its floor, as is common in small samples. Standard errors have no theory "
        "there, so those of the model without inefficiency are given. "
        "StochasticFrontierSelector's default criterion keeps both scales off zero."
    ),
    "exponential": (
        "The truncated normal has no finite maximum: mu runs to minus infinity, "
        "where it becomes the exponential. Slopes and efficiencies are those of that "
        "limit, but mu and sigma_u mean nothing. Use distribution='exponential'."
    ),
    "no_truncation": (
        "mu is so far above zero that the truncated normal is not truncated, and "
        "cannot be told from the intercept: efficiencies can be ranked, but their "
        "level is arbitrary. Use distribution='half_normal' or 'random_effects'; "
        "under time_decay, add a trend to the frontier."
    ),
    "no_spread": (
        "sigma_u is on the boundary at zero, so inefficiency is a fixed function of "
        "the determinants or the period, whose level can hardly be told from the "
        "intercept. They may belong among the frontier's terms."
    ),
    "abrupt_decay": (
        "eta has no finite maximum: it puts all inefficiency in the first or the "
        "last period. Use time_decay=False, and look for outliers in that period."
    ),
    "separation": (
        "The determinants single out rows that show no inefficiency, so some of their "
        "coefficients have no finite maximum. Slopes and efficiencies are those of "
        "that limit, but those coefficients, mu and sigma_u mean nothing. Merge "
        "levels, or drop the determinant."
    ),
    "no_firm_effect": (
        "The maximum lies on the boundary sigma_w = 0: the data show no lasting "
        "differences between firms, other than any persistent inefficiency. This is "
        "common, and the estimates are those of the model without firm effects."
    ),
    "no_persistent_inefficiency": (
        "The maximum lies on the boundary sigma_h = 0: the lasting differences between "
        "firms lack the skew of inefficiency. This is common, and the estimates are "
        "those of panel='true_random'."
    ),
    "no_transient_inefficiency": (
        "The maximum lies on the boundary sigma_u = 0: the changes within firms lack "
        "the skew of inefficiency, so all of it is persistent."
    ),
    "pooled": (
        "The maximum lies on the boundary sigma_w = sigma_h = 0: the data show no "
        "lasting differences between firms. The estimates are those of a cross-section."
    ),
    "unit_root": (
        "rho is on its boundary: the noise never fades, and so cannot be told from "
        "inefficiency. Look for a term that is missing, such as a trend."
    ),
}


def vanished_scales(objective: FrontierObjective, theta: NDArray) -> dict[str, NDArray]:
    """Mark, for each component that a panel can do without, where it is zero."""
    layout, (is_low, _) = objective.layout, objective.on_bounds(theta)
    firm_scales = layout.blocks.keys() & {"effect", "persistent"}
    vanished = {name: is_low[:, layout[name]] for name in firm_scales}
    if "persistent" in layout:
        is_flat = ~theta[:, layout.blocks["scale"].slopes].any(axis=1)
        vanished["scale"] = is_low[:, layout["scale"]] & is_flat
    return vanished


def find_boundaries(
    objective: FrontierObjective, theta: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each fit's boundary or "", and which error parameters it leaves free.

    Of several boundaries, the one that matters most is marked last.
    """
    layout, (is_low, is_high) = objective.layout, objective.on_bounds(theta)
    boundary, free = np.full(len(theta), "", dtype=object), ~(is_low | is_high)
    vanished = vanished_scales(objective, theta)
    if "effect" in vanished:
        boundary[vanished["effect"]] = "no_firm_effect"
    if "persistent" in vanished:
        boundary[vanished["persistent"]] = "no_persistent_inefficiency"
        boundary[vanished["persistent"] & vanished["effect"]] = "pooled"
    if "serial" in layout:
        boundary[~free[:, layout["serial"]]] = "unit_root"
    if "decay" in layout:
        boundary[~free[:, layout["decay"]]] = "abrupt_decay"
    separated = _separated(layout, theta)
    if "scale" in separated:  # only its floor keeps the slopes from growing further
        separated["scale"] |= ~free[:, layout["scale"]]
    for name in separated.keys() - {"noise"}:
        boundary[separated[name]] = "separation"
    if "scale" in vanished:
        boundary[vanished["scale"]] = "no_transient_inefficiency"
        free[vanished["scale"], layout.blocks["scale"].where] = False
    if "location" in layout:
        scale, location = layout["scale"], layout["location"]
        if "decay" in layout:
            boundary[~free[:, location]] = "no_truncation"
        elif not layout.blocks["location"].role:
            uncut = theta[:, location] * 2 * np.cosh(theta[:, scale]) > _UNCUT
            boundary[uncut], free[uncut, location] = "no_truncation", False
        # The likelihood flattens toward sigma_u = 0, so an ascent stops short of it.
        narrow = theta[:, scale] < objective.lower[:, scale] + np.log(10)
        boundary[narrow], free[narrow, scale] = "no_spread", False
        boundary[is_high[:, scale]] = "exponential"
    boundary[~free[:, layout["noise"]] | separated.get("noise", False)] = "no_noise"
    boundary[objective.fits.scale <= NOISE_FLOOR] = "exact_fit"
    return boundary, free[:, layout.n_terms :]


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
        gram = (determinants * (size.value > _VANISHED)[:, None]) @ determinants.T
        separated[name] = np.any(is_redundant(gram / sample.n_rows), axis=1)
    return separated


def warn_about_average(weights: NDArray, boundaries: NDArray, best: str | None) -> None:
    """Warn if many models ended on a limit, or the `best` shows no inefficiency."""
    messages = [
        f"Models with {share:.0%} of the weight are on a boundary. {text}"
        for name, text in EXPLANATIONS.items()
        if (share := weights[boundaries == name].sum()) >= _MUCH_WEIGHT
    ]
    if not messages and best == "no_inefficiency":
        messages.append(
            f"For the best model: {EXPLANATIONS[best]} The averaged sigma_u and "
            "efficiencies rest on the prior, or on other models."
        )
    if messages:
        warn(" ".join(messages), BoundaryWarning)
