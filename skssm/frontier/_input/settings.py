"""The estimators' shared parameters, checked alone and together."""

from typing import Any, NotRequired, TypedDict

import numpy as np

from skssm._utils.validation import check_choice, check_flag, check_integer, check_real
from skssm.frontier._fit.objective import Settings
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.sample import PANELS, ROLES, drives_u

SIGNS = {"production": 1.0, "cost": -1.0}
_CHOICES: dict[str, Any] = {
    "panel": PANELS,
    "distribution": DISTRIBUTIONS,
    "frontier": SIGNS,
    "standard_errors": ("auto", "hessian", "robust"),
}


class Specification(TypedDict):
    """What a fitted model needs of its parameters, as they were in `fit`."""

    distribution: str
    frontier: str
    panel: str
    fit_intercept: bool  # whether the intercept is a parameter
    log_target: bool
    monotonic: NotRequired[bool]  # present if the slopes were constrained
    serial_correlation: bool
    standard_errors: str


def read_specification(estimator: Any) -> Specification:
    found: Any = {}
    for name, choices in _CHOICES.items():
        found[name] = check_choice(getattr(estimator, name), name, choices)
    for name in "fit_intercept", "log_target", "serial_correlation":
        found[name] = check_flag(getattr(estimator, name), name)
    found["fit_intercept"] &= found["panel"] != "true_fixed"
    return found


def read_settings(estimator: Any, with_prior: bool = False) -> Settings:
    specification = read_specification(estimator)
    _check_combination(estimator, specification["distribution"], specification["panel"])
    return Settings(
        distribution=DISTRIBUTIONS[specification["distribution"]],
        standard_errors=specification["standard_errors"],
        with_prior=with_prior,
        max_iter=check_integer(estimator.max_iter, "max_iter", 1),
        tol=check_real(estimator.tol, "tol", 0),
    )


def needs_repeated_rows(name: str, panel: str) -> str | None:
    """Return the setting, if any, whose firm effects only a panel can identify."""
    if panel != "persistent":
        return f"panel={panel!r}"
    symmetric = DISTRIBUTIONS[name].has_scale and not DISTRIBUTIONS[name].one_sided
    return f"distribution={name!r}" if symmetric else None


def _check_combination(estimator: Any, name: str, panel: str) -> None:
    distribution = DISTRIBUTIONS[name]
    decay = check_flag(estimator.time_decay, "time_decay")
    given = {role: getattr(estimator, role) for role in ROLES if drives_u([role])}
    driven = [role for role, own in given.items() if own is not None and np.size(own)]
    if panel not in distribution.panels:
        laws = [law for law, other in DISTRIBUTIONS.items() if panel in other.panels]
        raise ValueError(
            f"panel={panel!r} cannot be combined with distribution={name!r}. Use one "
            f"of {laws}."
        )
    if (decay or driven) and not distribution.one_sided:
        raise ValueError(
            f"distribution={name!r} has no inefficiency for "
            f"{driven[0] if driven else 'time_decay'} to act on."
        )
    if "scale_determinants" in driven and not distribution.has_location:
        raise ValueError(
            "scale_determinants needs distribution='truncated_normal'. Under "
            f"distribution={name!r}, `determinants` drive the scale."
        )
    asked = {"time_decay": decay, "serial_correlation": estimator.serial_correlation}
    for parameter in filter(asked.get, asked):
        if driven or panel != "persistent":
            other = driven[0] if driven else f"panel={panel!r}"
            advice = " Make the period a determinant." if decay else ""
            raise ValueError(
                f"{parameter} and {other} cannot be combined: with {other} each row "
                f"has its own inefficiency.{advice}"
            )
        if estimator.entity_column is None or estimator.time_column is None:
            raise ValueError(f"{parameter} needs both entity_column and time_column.")
    setting = needs_repeated_rows(name, panel)
    if setting and estimator.entity_column is None:
        raise ValueError(f"{setting} needs entity_column.")
